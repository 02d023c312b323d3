"""The router's host for a client."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from runlane.decisions.decision import Scope
from runlane.decisions.service import Decisions
from runlane.ledger.connections.database import AsyncDatabase
from runlane.ledger.ops import Op, Row, T
from runlane.routing import receipt_queries as ledger
from runlane.schemas.errors import Unavailable
from runlane.workers import threads

log = logging.getLogger("runlane.routing")


class ClientHost:
    attempt: int | None = None
    step: str | None = None

    def __init__(self, database: AsyncDatabase, decisions: Decisions, scope: Scope) -> None:
        self.scope = scope
        self._database = database
        self._decisions = decisions

    async def read(self, operation: Callable[[], Op[T]]) -> T:
        return await self._database.run(operation())

    async def decisions(self, revision: int) -> Decisions:
        await self._decisions.current(revision)
        return self._decisions

    async def invoke(self, work: Callable[[], Any]) -> Any:
        return await threads.apart(work, _start_alone)

    async def afford(self, bar: Row) -> None:
        raise AssertionError("only a task has a budget")

    async def count_call(self) -> None:
        pass

    def encode(self, value: object) -> None:
        return None

    async def store(self, entry: Row, amounts: Row | None, result: str | None) -> Row:
        try:
            return await self._database.run(ledger.store(None, entry))
        except Unavailable as outage:
            if entry["record"]["status"] != "answered":
                raise
            # The answer is paid for, and nothing would replay it.
            log.warning("Receipt %s stays unfinished. %s", entry["record"]["id"], outage)
            return {"bar": None, "cooldowns": {}}


def _start_alone(job: threads.Job) -> None:
    threading.Thread(target=job, name="runlane-model-call", daemon=True).start()
