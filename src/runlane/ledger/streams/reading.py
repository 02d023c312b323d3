"""Reads tasks' streams from a cursor. It polls, since a pooler passes no notification on."""

import json
import time
from collections.abc import Sequence
from typing import NamedTuple

from runlane.ledger.connections.errors import can_wait_out
from runlane.ledger.ops import Op, Pause, Row, select, select_one
from runlane.ledger.reading.tasks import standing
from runlane.schemas import checks
from runlane.schemas.errors import Unavailable
from runlane.schemas.records import task_id
from runlane.schemas.streams import TEXT_KINDS, StreamItem
from runlane.schemas.values import to_json

_PAGE = 500
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.05

_NEWS = f"SELECT * FROM runlane.stream_news(%(places)s, {_PAGE})"
_FIRST_EVENTS = """
SELECT count(*), coalesce(max(last), 0) AS cursor FROM (
    SELECT last FROM runlane.stream WHERE task_id = %(id)s AND kind = 'event' AND is_repeat IS NOT TRUE
    ORDER BY first LIMIT %(limit)s) counted
"""


class Page(NamedTuple):
    items: list[StreamItem]
    is_last: bool
    """The task is over or gone, and nothing follows."""


def news(places: Sequence[tuple[str, int | None]]) -> Op[dict[int, Page]]:
    """For each task and cursor that has any, by its index. With no cursor, only the task's end is news."""
    rows: dict[int, list[Row]] = {}
    for row in (yield from select(_NEWS, places=to_json([{"task_id": id, "after": at} for id, at in places]))):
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


def is_new_event(item: StreamItem) -> bool:
    return item.kind == "event" and not item.is_repeat


class Reader:
    """One reader's place in a stream."""

    def __init__(self, id: object, after: int) -> None:
        self.task_id = task_id(id)
        self.cursor = checks.integer(after, "after", least=0)
        self.ended = False
        self._news_at = time.monotonic()

    def start(self) -> Op[None]:
        """Refuses a task that does not exist."""
        yield from standing(self.task_id)

    def take(self, page: Page) -> list[StreamItem]:
        self.ended, self._news_at = page.is_last, time.monotonic()
        self.cursor = page.items[-1].cursor if page.items else self.cursor
        return page.items

    def page(self) -> Op[list[StreamItem]]:
        found = yield from news([(self.task_id, self.cursor)])
        return self.take(found[0]) if found else []

    def more(self) -> Op[list[StreamItem]]:
        """As `page`, but pauses when there is nothing new or the ledger is away."""
        try:
            items = yield from self.page()
        except Unavailable as fault:
            if not can_wait_out(fault):
                raise
            items = []
        if not items and not self.ended:
            yield Pause(pause_since(self._news_at))
        return items


def past_events(id: str, count: int) -> Op[tuple[int, int]]:
    """The cursor after that many events, and how many of them are yet to come."""
    row = yield from select_one(_FIRST_EVENTS, id=task_id(id), limit=checks.integer(count, "after", least=0))
    return row["cursor"], count - row["count"]
