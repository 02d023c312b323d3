"""Span names and attributes by OpenTelemetry's messaging and GenAI conventions. A task's name is its destination."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from runlane.telemetry import tracing
from runlane.telemetry.tracing import Attributes, Span


def messaging(operation: str, of_type: str, destination: str | None, system: str = "runlane") -> dict[str, Any]:
    return {
        "messaging.system": system,
        "messaging.operation.name": operation,
        "messaging.operation.type": of_type,
        "messaging.destination.name": destination,
    }


def about_task(task_id: str, tenant: str | None, session: str | None) -> Attributes:
    return {"messaging.message.id": task_id, "messaging.message.conversation_id": session, "runlane.tenant": tenant}


@contextmanager
def enqueuing(rows: Sequence[dict[str, Any]], operation: str = "enqueue") -> Iterator[Span]:
    """Covers the write of new tasks, and puts its `traceparent` in their rows."""
    if not tracing.is_on():
        _stamp(rows, tracing.current())
        yield Span()
        return
    first = rows[0]
    name = first["name"] if all(row["name"] == first["name"] for row in rows) else None
    attributes = messaging(operation, "send", name)
    if len(rows) == 1:
        attributes |= about_task(first["id"], first["tenant"], first.get("session"))
    else:
        attributes["messaging.batch.message_count"] = len(rows)
    with tracing.span(f"{operation} {name}" if name else operation, attributes, "PRODUCER") as span:
        _stamp(rows, span.traceparent)
        yield span


def model_call(provider: str, model: str | None, more: Attributes) -> AbstractContextManager[Span]:
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": provider, "gen_ai.request.model": model}
    return tracing.span(f"chat {model}" if model else "chat", {**attributes, **more}, "CLIENT")


def usage(input_tokens: int, output_tokens: int) -> Attributes:
    return {"gen_ai.usage.input_tokens": input_tokens, "gen_ai.usage.output_tokens": output_tokens}


def _stamp(rows: Sequence[dict[str, Any]], traceparent: str | None) -> None:
    if traceparent:
        for row in rows:
            row["traceparent"] = traceparent
