"""Spans, on whichever tracer provider this process has. They hold names, ids and counts, and never a user's values.

A process that has not imported OpenTelemetry can have neither a provider nor a current span, so it is not imported here
until someone else has.
"""

import sys
import threading
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Literal

from runlane.schemas.blocks import block

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Tracer

Attributes = Mapping[str, str | int | float | bool | None]
Kind = Literal["INTERNAL", "CLIENT", "PRODUCER", "CONSUMER"]

_API = "opentelemetry.trace"


class Span:
    """What callers may do with a span. This base records nothing, and stands in when tracing is off."""

    traceparent: str | None = None

    def set(self, attributes: Attributes) -> None:
        """Attributes that are None are left out."""

    def fail(self, error_type: str) -> None:
        """Takes no message, since an error's text may quote arguments."""

    def end(self) -> None:
        """A span that never ends is never exported."""


_NO_SPAN = Span()


class _Started(Span):
    def __init__(self, name: str, attributes: Attributes, kind: Kind, parent: str | None, link: str | None) -> None:
        from opentelemetry import trace

        context = None if parent is None else _context_of(parent)
        links = [trace.Link(trace.get_current_span(_context_of(link)).get_span_context())] if link else []
        self.span = _tracer().start_span(name, context, trace.SpanKind[kind], _given(attributes), links)
        self.traceparent = _traceparent_in(trace.set_span_in_context(self.span))

    def set(self, attributes: Attributes) -> None:
        self.span.set_attributes(_given(attributes))

    def fail(self, error_type: str) -> None:
        from opentelemetry.trace import StatusCode

        self.span.set_attribute("error.type", error_type)
        self.span.set_status(StatusCode.ERROR)

    def end(self) -> None:
        self.span.end()


def is_on() -> bool:
    if _API not in sys.modules:
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider))


def current() -> str | None:
    """The current span's `traceparent`. There may be one with tracing off, which is then passed on as it is."""
    return _traceparent_in(None) if _API in sys.modules else None


def trace_id(traceparent: str | None) -> str | None:
    return traceparent[3:35] if traceparent else None


def span_id(traceparent: str) -> str:
    return traceparent[36:52]


def start(
    name: str, attributes: Attributes, kind: Kind = "INTERNAL", *, parent: str | None = None, link: str | None = None
) -> Span:
    """A child of the current span, or of the traceparent `parent`. An empty `parent` starts a trace."""
    return _Started(name, attributes, kind, parent, link) if is_on() else _NO_SPAN


@block
def span(
    name: str, attributes: Attributes, kind: Kind = "INTERNAL", *, parent: str | None = None, link: str | None = None
) -> Iterator[Span]:
    """As `start`, and current within the block."""
    started = start(name, attributes, kind, parent=parent, link=link)
    try:
        with within(started):
            yield started
    except Exception as error:
        started.fail(type(error).__name__)
        raise
    except BaseException:
        started.set({"runlane.interrupted": True})
        raise
    finally:
        started.end()


@block
def within(parent: Span | str | None) -> Iterator[None]:
    """Makes a span current, or the one that a traceparent names."""
    if not parent or parent is _NO_SPAN:
        yield
        return
    from opentelemetry import context, trace

    token = context.attach(
        trace.set_span_in_context(parent.span) if isinstance(parent, _Started) else _context_of(str(parent))
    )
    try:
        yield
    finally:
        context.detach(token)


def flush(seconds: float) -> None:
    """For a process that is about to exit. The SDK's own flush outlasts its timeout when the collector is away."""
    if is_on():
        from opentelemetry import trace

        export = getattr(trace.get_tracer_provider(), "force_flush", None)
        exporting = threading.Thread(target=export, name="runlane-flush", daemon=True)
        exporting.start()
        exporting.join(seconds)


@cache
def _tracer() -> "Tracer":
    from opentelemetry import trace

    return trace.get_tracer("runlane")


def _given(attributes: Attributes) -> dict[str, str | int | float | bool]:
    return {key: value for key, value in attributes.items() if value is not None}


def _context_of(traceparent: str) -> "Context":
    """Empty if it is malformed. The ledger holds W3C's format, whichever propagators the application has chosen."""
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({"traceparent": traceparent})


def _traceparent_in(context: "Context | None") -> str | None:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier, context)
    return carrier.get("traceparent")
