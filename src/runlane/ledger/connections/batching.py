"""Lets requests that are made at the same time share one statement, and so one commit."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context

from runlane.ledger.ops import Batched, Query, Row
from runlane.schemas.errors import Unavailable

_MOST_ITEMS = 250  # so that the rows which a batch locks are soon free again
_MOST_CHARACTERS = 4 * 2**20

Execute = Callable[[Query], Awaitable[list[Row]]]
Waiting = tuple[str, asyncio.Future[list[Row]]]


class Batches:
    """A request goes at once if none like it is in flight. Those that come meanwhile go next, in their order."""

    def __init__(self) -> None:
        self._lines: dict[object, deque[Waiting]] = {}
        self._senders: set[asyncio.Task[None]] = set()

    async def ask(self, request: Batched, execute: Execute) -> list[Row]:
        loop = asyncio.get_running_loop()
        if (key := (loop, request.sql, request.group)) in self._lines:
            answer: asyncio.Future[list[Row]] = loop.create_future()
            self._lines[key].append((request.item, answer))
            return await answer
        self._lines[key] = deque()
        try:
            return await execute(request.query([request.item]))
        finally:
            if self._lines[key]:  # they are sent by a task that is no caller's, and so is not cancelled with one
                self._senders.add(sender := asyncio.Task(self._serve(key, request, execute), context=Context()))
                sender.add_done_callback(self._senders.discard)
            else:
                del self._lines[key]

    async def _serve(self, key: object, request: Batched, execute: Execute) -> None:
        line = self._lines[key]
        try:
            while line:
                batch: list[Waiting] = []
                size = 0
                while line and len(batch) < _MOST_ITEMS and size < _MOST_CHARACTERS:
                    batch.append(line.popleft())
                    size += len(batch[-1][0])
                await self._send(request, execute, batch)
        finally:
            del self._lines[key]

    async def _send(self, request: Batched, execute: Execute, batch: Sequence[Waiting]) -> None:
        if not (batch := [it for it in batch if not it[1].done()]):
            return
        try:
            rows = await execute(request.query([item for item, _ in batch]))
        except Exception as error:
            is_for_all = isinstance(error, Unavailable) and getattr(error, "reason", None) != "other"
            if len(batch) > 1 and not is_for_all:  # a refusal is for one caller alone
                await self._send(request, execute, batch[: len(batch) // 2])
                await self._send(request, execute, batch[len(batch) // 2 :])
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)
            return
        found: list[list[Row]] = [[] for _ in batch]
        for row in rows:
            found[row["n"] - 1].append(row)
        for (_, answer), its_rows in zip(batch, found, strict=True):
            if not answer.done():
                answer.set_result(its_rows)
