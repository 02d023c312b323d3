"""What users' code meets, with no need of pydantic-ai: an agent's answer, and the call that a tool serves."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NotRequired

from typing_extensions import TypedDict

from runlane.schemas.errors import InvalidInput, Permanent

if TYPE_CHECKING:
    from runlane.platform.context import Context


class Answer(TypedDict):
    """An answer that has been accepted. `complete` is always true: an agent that has none raises `Incomplete`."""

    answer: Any
    complete: bool
    flagged: NotRequired[bool]


class Incomplete(Permanent):
    """The agent has no answer that can be trusted. Uncaught, it fails the task, and a retry by hand goes on from there.

    `partial` is the work so far, as JSON: the `reason`, any `draft` of an answer, `progress` and `receipts`.
    """

    failure_kind = "knowledge"  # so a plan tries another approach

    def __init__(self, message: str, partial: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.partial = partial or {}


@dataclass(frozen=True)
class ToolCall:
    context: "Context"
    user: str | None
    step: str
    is_effect: bool

    @property
    def idempotency_key(self) -> str:
        """The same in every attempt, and different for each call."""
        return self.context.idempotency_key(self.step)


tool_call: ContextVar[ToolCall] = ContextVar("runlane_tool_call")


def current_call() -> ToolCall:
    """The call that the running tool serves. A model cannot choose any of its facts."""
    if (found := tool_call.get(None)) is None:
        raise InvalidInput("current_call works only inside a tool of an agent that runs as a task.")
    return found
