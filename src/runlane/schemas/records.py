"""What callers read back from the ledger."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict

from runlane.schemas.decisions import StoredDecision
from runlane.schemas.runs import Ending
from runlane.schemas.states import State

Utc = Annotated[datetime, AfterValidator(lambda moment: moment.astimezone(UTC))]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Task(Record):
    id: str
    name: str
    tenant: str
    session: str | None = None
    state: State
    attempt: int = 0
    args: dict[str, Any]
    result: Any = None
    error: str | None = None
    key: str | None = None
    queue: str | None = None
    """None follows the queue that its handler declares."""
    priority: int = 0
    created_at: Utc
    created_by: str | None = None
    due_at: Utc | None = None
    deadline: Utc | None = None
    ended_at: Utc | None = None
    parent_id: str | None = None
    schedule_id: str | None = None
    scheduled_fire_time: Utc | None = None


class Run(Record):
    """One attempt. `outcome` is None while it runs."""

    id: str
    attempt: int
    outcome: Ending | None
    worker: str
    started_at: Utc
    ended_at: Utc | None
    error: str | None
    traceback: str | None


class StepRecord(Record):
    """One thing that a run recorded: a step, an effect, a wait, a child, a charge or an event."""

    kind: str
    name: str
    occurrence: int
    attempt: int
    status: str
    voided: bool
    """Set aside by a retry from an earlier step, or by a request with other details."""
    started_at: Utc
    ended_at: Utc | None
    due_at: Utc | None
    value: Any
    error: str | None
    traceback: str | None


class Answer(Record):
    by: str
    approved: bool
    note: str | None
    answered_at: Utc


class Approval(Record):
    id: str
    task_id: str | None
    tenant: str
    name: str
    details: Any
    digest: str
    status: Literal["pending", "approved", "rejected", "expired", "withdrawn"]
    approvers: list[str] | None
    quorum: int
    answers: list[Answer]
    requested_at: Utc
    expires_at: Utc | None
    decided_at: Utc | None


class Review(Record):
    effect: str
    occurrence: int
    happened: bool
    by: str
    note: str | None
    reviewed_at: Utc


class Artifact(Record):
    name: str
    size: int
    sha256: str
    attempt: int
    stored_at: Utc


class Usage(Record):
    """What a task and its descendants have spent, and the limits of its own budget, if it has one."""

    tokens: Decimal
    tool_calls: Decimal
    cost: Decimal
    unknown_costs: int
    """How many routed calls have an unknown cost. `cost` leaves them out."""
    limits: dict[str, Decimal]


class Timeline(Record):
    runs: list[Run]
    steps: list[StepRecord]
    approvals: list[Approval]
    reviews: list[Review]
    decisions: list[StoredDecision]
    usage: Usage


class Session(Record):
    tenant: str
    name: str
    unfinished: int
    holder: str | None
    paused_at: Utc | None
    pause_reason: str | None


class Finding(Record):
    """One check of `audit`. It passed if `violations` is 0."""

    promise: int | None
    check: str
    violations: int
    examples: list[str]
