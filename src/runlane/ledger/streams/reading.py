"""Reads tasks' streams from a cursor. It polls, since a pooler passes no notification on."""

import json
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from runlane.ledger.connections.errors import can_wait_out
from runlane.ledger.ops import Op, Pause, Row, T, select
from runlane.ledger.reading.tasks import standing
from runlane.schemas import checks
from runlane.schemas.errors import Unavailable
from runlane.schemas.records import Task, task_id
from runlane.schemas.streams import TEXT_KINDS, StreamItem, checked_cursor
from runlane.schemas.values import to_json

_PAGE = 500
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.05

_NEWS = f"SELECT * FROM runlane.stream_news(%(places)s, {_PAGE})"
# For each of these items' parts: true if it stands, false if it was dropped, and null while its try is under way.
_FATES = """
SELECT s.part, CASE
    WHEN s.part IN (
        SELECT part FROM runlane.stream WHERE task_id = %(id)s AND first > %(first)s AND kind = 'drop') THEN false
    WHEN %(ended)s OR s.call IS NULL OR EXISTS (
        SELECT FROM runlane.stored_call(s.task_id, s.call[1], s.step, s.call[2]::integer) c
        WHERE c.status = 'done' AND c.attempt = s.attempt) THEN true END AS stands
FROM runlane.stream s WHERE s.task_id = %(id)s AND s.first = ANY (%(cursors)s::bigint[])
"""


class Page(NamedTuple):
    items: list[StreamItem]
    is_last: bool
    """The task is over or gone, and nothing follows."""


def news(places: Sequence[tuple[str, int | None, bool]]) -> Op[dict[int, Page]]:
    """For each task, cursor and wish for log lines that has any, by its index. With no cursor, only the end is news."""
    rows: dict[int, list[Row]] = {}
    asked = [{"task_id": id, "after": at, "logs": logs} for id, at, logs in places]
    for row in (yield from select(_NEWS, places=to_json(asked))):
        rows.setdefault(row["reader"], []).append(row)
    return {
        index: Page([_item(row) for row in found if row["kind"]], found[0]["is_over"] and len(found) < _PAGE)
        for index, found in rows.items()
    }


def _item(row: Row) -> StreamItem:
    if row["kind"] not in TEXT_KINDS:
        row["value"] = json.loads(row["value"])
    return StreamItem.model_validate(row)


def pause_since(news_at: float) -> float:
    """The longer that nothing has happened, the less often it is worth looking."""
    return min(max((time.monotonic() - news_at) / 8, _SHORTEST_PAUSE), _LONGEST_PAUSE)


def _through_outages(read: Callable[[], Op[T]]) -> Op[T]:
    while True:
        try:
            return (yield from read())
        except Unavailable as fault:
            if not can_wait_out(fault):
                raise
        yield Pause(_LONGEST_PAUSE)


class Reader:
    """One reader's place in a stream."""

    def __init__(self, id: object, after: int, logs: bool = False) -> None:
        self.task_id = task_id(id)
        self.logs = checks.flag(logs, "logs")
        self.cursor = checked_cursor(after)
        self.ended = False
        self._news_at = time.monotonic()
        self._reset_at = 0
        """What it is given again after a reset lies before this, and all that is new lies after."""

    @property
    def is_repeating(self) -> bool:
        return self.cursor < self._reset_at

    def start(self) -> Op[None]:
        """Refuses a task that does not exist."""
        yield from standing(self.task_id)

    def take(self, page: Page) -> list[StreamItem]:
        self.ended, self._news_at = page.is_last, time.monotonic()
        if not page.items:
            return []
        if page.items[0].kind == "reset":
            self._reset_at = max(self._reset_at, self.cursor)
        self.cursor = page.items[-1].cursor
        return [
            it.model_copy(update={"is_repeat": True}) if 0 < it.cursor < self._reset_at else it for it in page.items
        ]

    def page(self) -> Op[list[StreamItem]]:
        found = yield from news([(self.task_id, self.cursor, self.logs)])
        return self.take(found[0]) if found else []

    def more(self) -> Op[list[StreamItem]]:
        """As `page`, but pauses when there is nothing new or the ledger is away."""
        items = yield from _through_outages(self.page)
        if not items and not self.ended:
            yield Pause(pause_since(self._news_at))
        return items

    def result(self, get: Callable[[str], Op[Task]]) -> Op[StreamItem]:
        task = yield from _through_outages(partial(get, self.task_id))
        return StreamItem(kind="result", value=task, cursor=self.cursor)


class Events:
    """A task's events, for a reader who cannot take one back. Those of a step are held until its try has succeeded."""

    def __init__(self, id: object, after: int) -> None:
        self.reader = Reader(id, 0)
        self.held: deque[StreamItem] = deque()
        self._skipped = checks.integer(after, "after", least=0)
        self._passed = 0

    @property
    def ended(self) -> bool:
        return self.reader.ended and not self.held

    def release(self, items: Sequence[StreamItem]) -> Op[list[object]]:
        """Takes the stream's next items, and gives the events that are now certain, in their order."""
        if items and items[0].kind == "reset":
            self.held.clear()
        self.held.extend(item for item in items if item.kind == "event" and item.cursor > self._passed)
        fates: dict[str | None, bool | None] = {None: True}
        if cursors := sorted({item.part: item.cursor for item in self.held if item.part}.values()):
            known = {"id": self.reader.task_id, "ended": self.reader.ended, "first": cursors[0]}
            rows = yield from _through_outages(partial(select, _FATES, cursors=cursors, **known))
            fates |= {row["part"]: row["stands"] for row in rows}
        values = []
        while self.held and (stands := fates.get(self.held[0].part, False)) is not None:
            self._passed = (item := self.held.popleft()).cursor
            if stands and self._skipped:
                self._skipped -= 1
            elif stands:
                values.append(item.value)
        return values
