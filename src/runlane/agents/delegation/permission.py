"""An approval that its run stays alive for: promise 7's one exception."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any

from runlane.schemas.ids import new_id
from runlane.schemas.runs import Wait
from runlane.workers import extension, waits
from runlane.workers.context import Context, Pending
from runlane.workers.journal import Journal
from runlane.workers.replay.operations import Operation

NAME = "coding agent permission"
_LOOK_SECONDS = 0.25


@dataclass(frozen=True)
class Permissions:
    """Who may answer a task's requests, and how long each may wait."""

    approvers: list[str] | None
    seconds: float

    def request(self, ctx: Context, details: object) -> dict[str, Any]:
        return waits.approval_request(NAME, details, self.approvers, 1, ctx.created_by)

    def ask(self, ctx: Context, details: object) -> Pending[str]:
        """Gives the approval's last status. The answer is for this process alone, so no other attempt replays it."""
        request = self.request(ctx, details)
        name = f"permission@{ctx.attempt}"
        return extension.perform(ctx, "approval", name, _answer, request, self.seconds, recorded=False)


async def _answer(journal: Journal, operation: Operation, request: dict[str, Any], seconds: float) -> str:
    kind, name, occurrence = operation.key
    awaits = {"approval": new_id(), "digest": waits.digest_of(request), "live": True}
    wait: Wait = {"kind": kind, "name": name, "occurrence": occurrence, "seconds": seconds, "awaits": dict(awaits)}
    opening = asyncio.create_task(_look(journal, {**wait, "request": request}))
    try:
        answer = await asyncio.shield(opening)
        while answer is None:
            await asyncio.sleep(_LOOK_SECONDS)
            answer = await _look(journal, wait)
    except asyncio.CancelledError:
        if not journal.closed:  # the agent took its request back, or ended; otherwise the run's end withdraws it
            await opening
            await journal.abandon(operation.key)
        raise
    finally:
        opening.cancel()
    return str(json.loads(answer)["status"])


async def _look(journal: Journal, wait: Wait) -> str | None:
    return next((ended.value for ended in (await journal.look([wait])).values()), None)
