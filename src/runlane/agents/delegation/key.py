"""A coding agent's key for the gateway. It is its run's, so its calls are the task's, and it dies with the lease."""

import asyncio
from functools import partial
from typing import NamedTuple

from runlane.accounts.operations import digest, new_secret
from runlane.agents.delegation.agent import CodingAgent
from runlane.agents.queries import fenced
from runlane.routing.receipts import SPENT
from runlane.schemas.errors import InvalidInput, NotPerformed
from runlane.schemas.ids import new_id
from runlane.workers.context import Context

_LOOKS, _LOOK_SECONDS = 100, 0.05


class Use(NamedTuple):
    tokens: int
    cost: float | None
    overdraft: str | None
    is_calling: bool
    was_refused: bool


class Key:
    def __init__(self, ctx: Context, agent: CodingAgent) -> None:
        self.secret = new_secret()
        self._ask = partial(fenced, ctx, token_id=new_id())
        self._agent = agent

    @property
    def env(self) -> dict[str, str]:
        keys = dict.fromkeys(("OPENAI_API_KEY", "CODEX_API_KEY", "ANTHROPIC_API_KEY"), self.secret)
        return keys | {"OPENAI_BASE_URL": f"{self._agent.gateway}/v1", "ANTHROPIC_BASE_URL": f"{self._agent.gateway}"}

    async def make(self) -> None:
        try:
            await self._ask("make_key", hashed=digest(self.secret), of_route=self._agent.route)
        except InvalidInput as refusal:
            raise NotPerformed(f"Coding agent {self._agent.name!r} was not started. {refusal}") from None

    async def use(self) -> Use:
        return Use(*await self._ask("use_of_key", spent=SPENT))

    async def end(self) -> None:
        """Gives the gateway a moment to charge the calls that the agent left under way. Any others get an estimate."""
        for _ in range(_LOOKS):
            if not (await self.use()).is_calling:
                break
            await asyncio.sleep(_LOOK_SECONDS)
        await self._ask("end_key")
