"""The application: the API, the health checks and the metrics. The console mounts itself on it."""

from importlib.metadata import version as release

from fastapi import FastAPI, Request

from runlane.ledger import version
from runlane.ledger.connections.database import AsyncDatabase, Locate
from runlane.platform.settings import settings
from runlane.server import api, problems, telemetry
from runlane.server.access import ledger_of
from runlane.server.middleware import RequestChecks
from runlane.server.watch import Watch


def create_app(locate: Locate) -> FastAPI:
    app = FastAPI(
        title="runlane",
        version=release("runlane"),
        docs_url=None,  # both of the stock pages load from a CDN
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry=telemetry.OF_REQUESTS,
    )
    app.state.database = AsyncDatabase(locate)
    app.state.watch = Watch(app.state.database)
    app.add_middleware(RequestChecks, max_body=settings().max_body_bytes)
    problems.install(app)
    app.get("/healthz", tags=["health"])(healthz)
    app.get("/readyz", tags=["health"], responses=api.PROBLEMS)(readyz)
    api.mount(app)
    telemetry.mount(app)
    return app


async def healthz() -> dict[str, str]:
    """Says that the process is alive, whatever the state of the ledger."""
    return {"status": "ok"}


async def readyz(request: Request) -> dict[str, str]:
    """503 unless the ledger answers, and has this release's schema."""
    await ledger_of(request).run(version.require_current())
    return {"status": "ok"}
