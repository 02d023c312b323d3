"""The `agent_choice` decision point. It is shown one step and the candidates' descriptions, and nothing else."""

from collections.abc import Mapping
from typing import NamedTuple

from runlane.decisions.durable import decide
from runlane.decisions.models import Source
from runlane.decisions.questions import MAX_OPTIONS, Choice
from runlane.schemas.errors import InvalidInput, suggestion
from runlane.workers.context import Context

POINT = "agent_choice"
LONGEST_STEP = 2048
LONGEST_DESCRIPTION = 1024
LONGEST_REQUEST = 8192


class Chosen(NamedTuple):
    agent: str
    by: str
    """`explicit`, `plan`, `decision`, `baseline`, or `too_long` for a baseline that was kept unasked."""


async def choose(ctx: Context, step: str, candidates: Mapping[str, str], explicit: str | None) -> Chosen:
    """`candidates` maps names to descriptions. The first is the baseline."""
    baseline = next(iter(candidates))
    if explicit is not None:
        if explicit not in candidates:
            advice = suggestion(explicit[:80], candidates) or f" They are {', '.join(candidates)}."
            raise InvalidInput(f"agent is {explicit!r:.80}, which is not among this task's agents.{advice}")
        return Chosen(explicit, "explicit")
    if len(candidates) == 1:
        return Chosen(baseline, "baseline")
    if not _fits(step, candidates):  # nothing is cut: half a description could pick the wrong agent
        return Chosen(baseline, "too_long")
    options = {name: description if description.strip() else None for name, description in candidates.items()}
    question = Choice("Which agent should take this step?", options)
    made = await decide(ctx, POINT, question, {"step": step}, None, baseline=baseline)
    return Chosen(made.value, "baseline" if made.source is Source.BASELINE else "decision")


def _fits(step: str, candidates: Mapping[str, str]) -> bool:
    return (
        len(step) <= LONGEST_STEP
        and len(candidates) <= MAX_OPTIONS
        and max(map(len, candidates.values())) <= LONGEST_DESCRIPTION
        and len(step) + sum(len(name) + len(about) for name, about in candidates.items()) <= LONGEST_REQUEST
    )
