import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from runlane.telemetry import tracing
from tests.support.reused import reused_url, url  # noqa: F401


@pytest.fixture
def exported(monkeypatch):
    """Turns tracing on in this process for one test, as a host application would. Gives the spans of a name."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)  # the real one can be set only once
    tracing._tracer.cache_clear()
    yield lambda name=None: [span for span in exporter.get_finished_spans() if name in (None, span.name)]
    tracing._tracer.cache_clear()
