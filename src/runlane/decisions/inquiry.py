"""A call of `decide`, `decide_many` or `judge`, as a value. A run and a client each put it to their own decider."""

from collections.abc import Awaitable, Mapping
from typing import Any, Literal, NamedTuple

from runlane.decisions.decider import Decider
from runlane.decisions.decision import Decision, Scope
from runlane.decisions.judge import Judgement

Made = Decision | Judgement | dict[str, Decision]


class Inquiry(NamedTuple):
    method: Literal["decide", "decide_many", "judge"]
    """Of `Decider`. In a run it is also the kind of the entry."""
    point: str
    asked: object
    state: object
    options: Mapping[str, Any]

    def put_to(self, decider: Decider, scope: Scope) -> Awaitable[Made]:
        method = getattr(decider, self.method)
        making: Awaitable[Made] = method(self.point, self.asked, self.state, scope=scope, **self.options)
        return making


def decisions_in(made: Made) -> list[Decision]:
    if isinstance(made, Decision):
        return [made]
    return list((made.decisions if isinstance(made, Judgement) else made).values())
