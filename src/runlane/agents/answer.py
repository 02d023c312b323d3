"""What an agent's task gives."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from runlane.schemas.errors import Permanent


class Answer(TypedDict):
    """Either an `answer`, or `complete` is false and there is a `reason`."""

    answer: NotRequired[Any]
    complete: bool
    reason: NotRequired[str]
    flagged: NotRequired[bool]


class Incomplete(Permanent):
    """The agent cannot finish honestly. It is permanent so that a route neither fails over nor rests the model."""
