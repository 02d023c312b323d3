"""What `why` and the bulk operations give back."""

from typing import Self

from pydantic import Field

from runlane.schemas.records import Record
from runlane.schemas.states import State


class Reason(Record):
    cause: str
    """A fixed word for programs, such as `behind` or `no_worker`."""
    text: str
    commands: list[str] = Field(default_factory=list)
    """What would release the task, quoted for a shell. They are alternatives, and APP and FILE are yours to fill in."""
    blocker: "Why | None" = None
    """The task that it waits for, explained in turn."""


class Why(Record):
    task_id: str
    name: str
    state: State
    reasons: list[Reason]


class Refusal(Record):
    task_id: str
    reason: str


class BulkResult(Record):
    matched: int
    changed: int = 0
    refused: list[Refusal] = Field(default_factory=list)

    @classmethod
    def of(cls, matched: int, refused: dict[str, str]) -> Self:
        refusals = [Refusal(task_id=id, reason=reason) for id, reason in refused.items()]
        return cls(matched=matched, changed=matched - len(refusals), refused=refusals)
