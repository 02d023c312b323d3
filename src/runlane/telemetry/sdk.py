"""Gives runlane's own commands a tracer provider, if the standard `OTEL_` variables ask for one."""

import logging
import os
from typing import TYPE_CHECKING

from runlane.telemetry import tracing

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

log = logging.getLogger("runlane")

_BY_PROTOCOL = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_PACKAGES = {"otlp_proto_http": "runlane[otlp]", "otlp_proto_grpc": "opentelemetry-exporter-otlp-proto-grpc"}


class _Unusable(Exception):
    pass


def configure(service: str) -> None:
    """Leaves alone a provider that is there already. No fault in these settings keeps the command from its work."""
    try:
        if (names := _exporter_names()) and not tracing.is_on():
            _install(service, names)
    except _Unusable as fault:
        log.warning("Traces are off, because %s.", fault)
    except Exception as error:  # the SDK refuses settings with errors of many types, some while it is imported
        log.warning("Traces are off, because an OTEL_ variable is not valid: %s", str(error) or type(error).__name__)


def _install(service: str, exporters: list[str]) -> None:
    from opentelemetry import trace
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(Resource({SERVICE_NAME: service}))
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)  # see `tracing.flush`
    for name in exporters:
        provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
    trace.set_tracer_provider(provider)


def _exporter_names() -> list[str]:
    if _variable("SDK_DISABLED").lower() == "true":
        return []
    implied = "otlp" if _variable("EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("EXPORTER_OTLP_ENDPOINT") else ""
    names = (name.strip() for name in (_variable("TRACES_EXPORTER").lower() or implied).split(","))
    return [name for name in names if name not in ("", "none")]


def _exporter(name: str) -> "SpanExporter":
    from importlib.metadata import entry_points

    if name == "otlp":
        protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
        if protocol.lower() not in _BY_PROTOCOL:
            raise _Unusable(f"the OTLP protocol must be {' or '.join(_BY_PROTOCOL)}, not {protocol!r}")
        name = _BY_PROTOCOL[protocol.lower()]
    for found in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = found.load()()
        return exporter
    if name in _PACKAGES:
        raise _Unusable(f"the OTLP exporter is missing: run `pip install '{_PACKAGES[name]}'`")
    raise _Unusable(f"OTEL_TRACES_EXPORTER names {name!r}, which no installed package provides")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()
