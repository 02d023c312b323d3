"""What a prompt's effect stores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stop:
    """Why the agent's turn ended early: a stop reason of the protocol's, `budget` or `unanswered`."""

    cause: str
    words: str


@dataclass
class Report:
    """All of it is the agent's own word. What it did not report is None, which is not zero."""

    answer: str = ""
    tool_calls: int = 0
    failed_tool_calls: int = 0
    refused: int = 0
    tokens: int | None = None
    cost: float | None = None
    stop: Stop | None = None
