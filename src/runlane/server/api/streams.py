"""Routes that follow a task's stream. An event's id is its cursor in the ledger, so any server can go on from it."""

import re
import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import Header, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import format_sse_event

from runlane.ledger.streams.reading import Reader
from runlane.platform.client import outputs as output_ops
from runlane.platform.client import tasks as task_ops
from runlane.schemas.errors import InvalidInput, RunlaneError
from runlane.schemas.streams import StreamItem
from runlane.schemas.values import to_json
from runlane.server.access import Admitted, Caller
from runlane.server.api.routes import Routes
from runlane.server.problems import Problem, problem_of
from runlane.server.watch import LONGEST_WAIT, Wait

routes = Routes("/tasks/{task_id}", tag="tasks")

EVENT_STREAM = "text/event-stream"
UNBUFFERED = {"X-Accel-Buffering": "no"}
KEEP_ALIVE_SECONDS = 15
STREAMED: dict[str, Any] = {"response_class": StreamingResponse, "responses": {200: {"content": {EVENT_STREAM: {}}}}}

LastEventId = Annotated[str | None, Header(description="The id of the last event received, to go on after it.")]
Shape = Callable[[StreamItem, str], bytes]
"""Makes the server-sent event of an item, with that id."""

_EVENT_ID = re.compile(r"(?:([0-9a-f-]{36}):)?([0-9]{1,16})")


def named(item: StreamItem, id: str) -> bytes:
    return format_sse_event(event=item.kind, id=id, data_str=item.model_dump_json())


def bare(item: StreamItem, id: str) -> bytes:
    """A reader of messages alone gets each event once. One that heeds `drop` needs the repeats too."""
    if item.kind == "event":
        return format_sse_event(event="repeat" if item.is_repeat else None, id=id, data_str=to_json(item.value))
    return named(item, id) if item.kind == "reset" or (item.kind == "drop" and item.value) else b""


@routes.over("GET /stream", task_ops.get, **STREAMED)
async def follow_stream(
    caller: Admitted, task_id: str, last_event_id: LastEventId = None, wait: Wait = LONGEST_WAIT, logs: bool = False
) -> Response:
    """Server-sent events: each item under the name of its kind, then the final task as the event `result`."""
    await caller.do(output_ops.readable, task_id)
    return respond(sent(follow(caller, task_id, last_seen(last_event_id)[1], wait, logs), named))


@routes.over("GET /events", task_ops.get, **STREAMED)
async def follow_events(
    caller: Admitted, task_id: str, last_event_id: LastEventId = None, wait: Wait = LONGEST_WAIT
) -> Response:
    """Server-sent events: each `ctx.emit` as a message, `drop` and `repeat` if a step runs again, and `result`."""
    await caller.do(output_ops.readable, task_id)
    return respond(sent(follow(caller, task_id, last_seen(last_event_id)[1], wait), bare))


def last_seen(event_id: str | None) -> tuple[str | None, int]:
    if not event_id:
        return None, 0
    if parts := _EVENT_ID.fullmatch(event_id):
        return parts[1], int(parts[2])
    raise InvalidInput(f"Last-Event-ID must be the id of an event, not {event_id!r:.80}.")


def respond(events: AsyncIterator[bytes], headers: dict[str, str] | None = None) -> Response:
    return StreamingResponse(events, 200, UNBUFFERED | (headers or {}), EVENT_STREAM)


async def follow(
    caller: Caller, task_id: str, after: int, seconds: float, logs: bool = False
) -> AsyncIterator[list[StreamItem]]:
    """Pages, some of them empty. After `seconds` or at shutdown it just ends, and the reader asks again."""
    reader, watch = Reader(task_id, after, logs), caller.request.app.state.watch
    give_up = time.monotonic() + seconds
    watch.hurry()
    yield (items := await caller.read(reader.page()))
    while True:
        while items and reader.is_repeating:  # to the reader's next request, these would not be repeats
            yield (items := await caller.read(reader.page()))
        if reader.ended and (task := await caller.do(task_ops.get, task_id)).is_over:
            yield [StreamItem(kind="result", value=task, cursor=reader.cursor)]
            return
        if watch.closed or (left := give_up - time.monotonic()) <= 0:
            return
        page = await watch.until(reader.task_id, reader.cursor, min(left, KEEP_ALIVE_SECONDS), caller.token_id, logs)
        yield (items := reader.take(page) if page else [])


async def sent(
    pages: AsyncIterator[list[StreamItem]], shape: Shape, prefix: str = "", opening: bytes = b""
) -> AsyncIterator[bytes]:
    quiet_since = time.monotonic()
    yield opening
    try:
        async for page in pages:
            if page and page[0].kind == "result":
                events = format_sse_event(event="result", data_str=page[0].value.model_dump_json())
            else:
                events = b"".join(shape(item, f"{prefix}{item.cursor}") for item in page)
            if events or time.monotonic() - quiet_since >= KEEP_ALIVE_SECONDS - 1:
                yield events or format_sse_event(comment="keep-alive")
                quiet_since = time.monotonic()
    except (Problem, RunlaneError) as error:
        yield format_sse_event(event="problem", data_str=problem_of(error).body())
