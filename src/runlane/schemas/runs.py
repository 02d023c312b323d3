"""What passes between a worker and the ledger."""

from typing import Literal, NamedTuple, NotRequired, TypedDict

Ending = Literal["succeeded", "failed", "timed_out", "lost", "suspended", "released", "cancelled", "expired"]
Status = Literal["done", "failed", "unknown", "not_performed"]
"""Of an entry. An effect is `unknown` from its intent until its outcome is stored."""


class Claim(NamedTuple):
    """One attempt that a worker has won. `runlane.start_runs` gives the fields in this order."""

    task_id: str
    fence: int
    attempt: int
    failures: int
    name: str
    tenant: str
    session: str | None
    args: str | None  # None when too large to come with the claim
    solo: bool  # it may be what killed its earlier workers, so it runs apart from other tasks
    seconds_to_deadline: float | None
    scheduled_fire_time: str | None
    created_by: str | None
    traceparent: str | None
    policies: int = 0  # the decision policies' revision when it was claimed
    goal_id: str | None = None
    creator_bar: str | None = None  # `disabled` or `removed`, if its creator's account is


class Wait(TypedDict):
    """What a run waits for: `awaits` depends on the kind, and an approval also carries its `request`."""

    kind: str
    name: str
    occurrence: int
    seconds: float | None
    awaits: dict[str, object]
    request: NotRequired[dict[str, object]]


class Decided(TypedDict):
    """What became of a decision. It is written with the step or the outcome that carries it."""

    decision_id: str
    outcome: str
    flagged: bool


class Outcome(TypedDict):
    """How an attempt ended, as `runlane.settle` reads it."""

    id: str
    fence: int
    how: Ending
    result: NotRequired[str]
    error: NotRequired[str]
    traceback: NotRequired[str]
    backoff: NotRequired[float]
    permanent: NotRequired[bool]
    waits: NotRequired[list[Wait]]
    traceparent: NotRequired[str]  # for a task that has none
    decided: NotRequired[list[Decided]]


class Entry(TypedDict):
    """A step's result or failure, an effect's intent, or an event."""

    id: str
    fence: int
    kind: str
    name: str
    occurrence: int
    status: Status
    seconds: NotRequired[float]
    effect: NotRequired[bool]
    reconcilable: NotRequired[bool]
    value: NotRequired[str]
    failure: NotRequired[dict[str, object]]
    decided: NotRequired[list[Decided]]


class Stored(NamedTuple):
    """An entry as a later attempt finds it."""

    status: str
    value: str | None
    failure: dict[str, object] | None
