"""What a tool may know about the call that it serves."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runlane.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from runlane.platform.context import Context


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


call: ContextVar[ToolCall] = ContextVar("runlane_tool_call")


def current_call() -> ToolCall:
    """The call that the running tool serves. A model cannot choose any of its facts."""
    if (found := call.get(None)) is None:
        raise InvalidInput("current_call works only inside a tool of an agent that runs as a task.")
    return found
