"""A child task, as its parent sees it."""

from dataclasses import dataclass
from typing import Any

from runlane.schemas.states import State


@dataclass(frozen=True, slots=True)
class ChildOutcome:
    """How a child ended. It is true only if the child succeeded, and then has a `result`; otherwise an `error`."""

    id: str
    state: State
    result: Any = None
    error: str | None = None

    def __bool__(self) -> bool:
        return self.state is State.SUCCEEDED
