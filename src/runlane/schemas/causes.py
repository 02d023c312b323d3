"""One reason why a task stands where it does, as the core and the features give it to `why`."""

from collections.abc import Sequence
from typing import NamedTuple


class Cause(NamedTuple):
    cause: str
    text: str
    commands: Sequence[str] = ()
    blocker: str | None = None
    """The task that would have to move first."""


def sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
