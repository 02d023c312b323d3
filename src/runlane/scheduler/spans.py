"""A span for each slot that fires. Its task's trace starts there, unless someone triggered it from within their own."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from runlane.ledger.ops import Op, Row, T
from runlane.ledger.slots import schedules as ledger
from runlane.schemas.errors import Unavailable
from runlane.telemetry import conventions, tracing


def firing(entries: Sequence[Row], write: Callable[[], Op[T]]) -> Op[T]:
    """Puts a `traceparent` in each entry that has a task, and then writes them."""
    if not tracing.is_on():
        if caller := tracing.current():
            for entry in entries:
                entry["traceparent"] = caller
        return (yield from write())
    spans: dict[str, tracing.Span] = {}
    for entry in entries:
        if task_id := entry.get("task_id"):
            attributes = {
                **conventions.messaging("fire", "create", None),
                **conventions.about_task(task_id, None, entry["session"]),
                "runlane.schedule.id": entry["id"],
                "runlane.schedule.slot": entry["at"],
                "runlane.schedule.policy": str(entry["policy"]),
            }
            span = tracing.start(f"fire {entry['id']}", attributes, "PRODUCER")
            spans[str(span.traceparent)] = span
            entry["traceparent"] = span.traceparent
    reply = yield from write()
    # Schedulers race for each slot, and a loser's span must not be exported.
    with suppress(Unavailable):
        for traceparent, task_id in (yield from ledger.written(entries)).items() if spans else ():
            spans[traceparent].set(conventions.about_task(task_id, None, None))  # the ledger chooses the id
            spans[traceparent].end()
    return reply
