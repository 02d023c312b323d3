"""The log of runlane's own commands: lines of text, or of JSON with the ids of the task and the trace."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Literal

from runlane.schemas.runs import Claim
from runlane.telemetry import tracing

Format = Literal["text", "json"]

_OURS = "runlane.command"

running: ContextVar[Claim | None] = ContextVar("runlane_running", default=None)
"""The attempt whose code this is. A record from elsewhere may name one with `extra={"claim": claim}`."""


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        named, traceparent = getattr(record, "claim", None), tracing.current()
        if claim := named if isinstance(named, Claim) else running.get():
            line |= {"task_id": claim.task_id, "task": claim.name, "attempt": claim.attempt, "tenant": claim.tenant}
            traceparent = traceparent or claim.traceparent
        if traceparent:
            line |= {"trace_id": tracing.trace_id(traceparent), "span_id": tracing.span_id(traceparent)}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(format: Format) -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z")
    handler.setFormatter(JsonLines() if format == "json" else text)
    logging.basicConfig(handlers=[handler])
    handler.name = _OURS
    logging.getLogger("runlane").setLevel(logging.INFO)
    logging.captureWarnings(format == "json")


@contextmanager
def giving_way() -> Iterator[None]:
    """Around the app's own setting up, since `logging.basicConfig` does nothing once there is a handler."""
    root, ours = logging.root, next((it for it in logging.root.handlers if it.name == _OURS), None)
    if ours is None:
        yield
        return
    root.removeHandler(ours)
    last_resort, logging.lastResort = logging.lastResort, ours
    try:
        yield
    finally:
        logging.lastResort = last_resort
        if isinstance(ours.formatter, JsonLines):  # the operator has asked for it
            for handler in root.handlers:
                handler.setFormatter(ours.formatter)
        if root.level > logging.WARNING:
            logging.getLogger("runlane").setLevel(logging.NOTSET)
        if not root.handlers:
            root.addHandler(ours)


def are_json() -> bool:
    return any(isinstance(handler.formatter, JsonLines) for handler in logging.root.handlers)
