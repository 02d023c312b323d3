"""What the decision model sees of a conversation. The decision layer redacts it on its way out.

The new message is never cut. The rated stage comes next, and loses its oldest steps first. Earlier turns fill what
room is left, newest first and each whole.
"""

from typing import Any, NamedTuple

from runlane.routing.conversation import Conversation, Step, Turn
from runlane.routing.receipts import Coverage
from runlane.schemas.values import to_json

MAX_EARLIER_TURNS = 8


class Extent(NamedTuple):
    """Where a stage lies among the replies of its turn: from its first call to its last."""

    first: int
    last: int


class Window(NamedTuple):
    state: dict[str, Any]
    coverage: Coverage | None
    """Of the rated stage's evidence. None if there is nothing to rate."""


def build(conversation: Conversation, stage: Extent | None, limit: int) -> Window:
    *before, current = conversation.turns
    if not before:
        return Window({"message": current.user}, None)
    state: dict[str, Any] = {"message": current.user, "earlier": [], "earlier_is_partial": False}
    room = limit - _size(state | {"previous_stage": None})
    coverage: Coverage | None = None

    if stage is not None:
        turn = before[-1]
        steps = _steps(turn.replies[stage.first :])
        kept = _newest_that_fit(steps, room - _size({"user": turn.user, "steps": []}))
        if kept:
            state["previous_stage"] = {"user": turn.user, "steps": kept}
            room -= _size(state["previous_stage"])
            # The caller may have dropped messages too: the last call's reply has to be there.
            coverage = "complete" if len(kept) == len(steps) and len(turn.replies) > stage.last else "partial"
            before[-1:] = [Turn(turn.user, turn.replies[: stage.first])] if stage.first else []

    earlier = [{"user": turn.user, "steps": _steps(turn.replies)} for turn in before[-MAX_EARLIER_TURNS:]]
    state["earlier"] = _newest_that_fit(earlier, room)
    state["earlier_is_partial"] = len(state["earlier"]) < len(before)
    return Window(state, coverage)


def _steps(replies: list[list[Step]]) -> list[Step]:
    return [step for reply in replies for step in reply]


def _newest_that_fit(items: list[Any], room: int) -> list[Any]:
    for count, item in enumerate(reversed(items)):
        room -= _size(item) + 1
        if room < 0:
            return items[len(items) - count :]
    return items


def _size(value: object) -> int:
    return len(to_json(value).encode())
