# Build from the repository's root: docker build -f infra/Dockerfile .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m venv /opt/runlane && /opt/runlane/bin/pip install --no-cache-dir '.[rocketmq,payloads,otlp,agents]'

FROM python:3.13-slim
COPY --from=build /opt/runlane /opt/runlane
ENV PATH=/opt/runlane/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 10001 runlane
USER runlane
WORKDIR /home/runlane
# Put your own app here in its place, and name it in RUNLANE_APP.
COPY infra/sample_app.py ./
ENTRYPOINT ["runlane"]
CMD ["--help"]
