"""The built-in task that gives a plan's step to one of several agents."""

from collections.abc import Mapping
from typing import Any

from runlane.agents import queries as ledger
from runlane.agents.delegation.choice import Chosen, choose
from runlane.goals.failures import Drifted
from runlane.schemas import checks
from runlane.schemas.checks import sentence
from runlane.schemas.errors import InvalidInput, suggestion
from runlane.schemas.values import MAX_BYTES
from runlane.workers import extension
from runlane.workers.context import Context


async def assign(
    ctx: Context, prompt: str, candidates: list[str] | dict[str, str], agent: str | None = None
) -> dict[str, Any]:
    """`candidates` names declared agents, or maps any tasks that take a prompt to their descriptions."""
    sentence(prompt, "prompt", limit=MAX_BYTES)
    if not [checks.name(name, "candidates") for name in candidates]:
        raise InvalidInput("candidates is empty. Name one or more agents.")

    async def fix_agent() -> list[str]:
        described = candidates if isinstance(candidates, Mapping) else await _declared(ctx, candidates)
        return list(await choose(ctx, prompt, described, agent))

    chosen = Chosen(*await ctx.options(identity=()).step("agent", fix_agent))
    [result] = await ctx.join([await ctx.spawn(chosen.agent, {"prompt": prompt})])
    answer = result if isinstance(result, dict) else {"answer": result}
    if answer.get("complete") is False:  # a plan would take this task's success for the work being done
        raise Drifted(f"Agent {chosen.agent!r} did not finish. {answer.get('reason', '')}".strip())
    return answer | {"agent": chosen.agent, "chosen_by": chosen.by}


async def _declared(ctx: Context, names: list[str]) -> dict[str, str]:
    specs = await extension.query(ctx, ledger.declared)
    for name in names:
        if name not in specs:
            advice = suggestion(name, specs) or " For agents in code, map each candidate to its description."
            raise InvalidInput(f"No agent {name!r} is declared.{advice}")
    return {name: specs[name].get("description") or "" for name in names}
