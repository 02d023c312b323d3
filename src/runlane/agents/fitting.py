"""Fits a request to a model's window, and to less if its server refuses it as too large."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic_ai.exceptions import ModelContextWindowExceededError, ModelHTTPError
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from runlane.agents.folding import Folds
from runlane.agents.interface import Incomplete
from runlane.agents.paging import SMALLEST_PAGE
from runlane.agents.points import Points
from runlane.agents.view import MOST_TURNS, Summary, View
from runlane.routing.request import Withdrawn

T = TypeVar("T")
Send = Callable[[list[ModelMessage], ModelRequestParameters], Awaitable[T]]

DEFAULT_RESERVE = 1024

_MOST_AFTER_A_REFUSAL = 100_000  # tokens, which is well under the megabyte that proxies often allow


class TooLarge(Incomplete):
    def __str__(self) -> str:
        return (
            "The instructions, pinned constraints, tool schemas, objective and latest tool calls do not fit whole "
            f"beside the room kept for the reply. {super().__str__()}"
        )


class Refused(Incomplete):
    """A server found the request too large, with no reduction left to make."""


class SummaryNeeded(Withdrawn):
    def __init__(self, room: int | None, ceiling: int | None) -> None:
        super().__init__("the conversation has outgrown it, and is summarised first")
        self.room, self.ceiling = room, ceiling


@dataclass
class Fitter:
    points: Points
    folds: Folds
    summary: Summary = field(default_factory=Summary)
    is_a_part: bool = False
    """The request is one of `Parts`, which makes it smaller itself."""
    ceiling: int | None = None
    """In tokens, once a server has refused a request as too large. It holds for the rest of the run."""
    sent: int = 0
    """The tokens of the latest request."""

    def view(self, messages: Sequence[ModelMessage], parameters: ModelRequestParameters) -> View:
        """Of the whole run, and so only for use inside a step, which a replay skips."""
        return View(self.folds.unfold(messages), parameters, self.summary)

    def room(self, window: int | None, settings: ModelSettings | None) -> int | None:
        """Tokens are estimated, so a tenth of the window is left free if the essentials allow."""
        usable = window and max(window - window // 10 - reserve(settings), 1)
        return min(filter(None, (usable, self.ceiling)), default=None)

    async def send(self, send: Send[T], view: View, window: int | None, settings: ModelSettings | None) -> T:
        while True:
            room = self.room(window, settings)
            shown = view.within(room)
            if (shown.older and room and shown.tokens > room) or sum(it.is_a_turn for it in shown.older) >= MOST_TURNS:
                raise SummaryNeeded(room, self.ceiling)
            if window and (need := shown.tokens + reserve(settings)) > window:
                raise TooLarge(f"They need about {need:,} tokens, and the model has {window:,}.")
            self.sent = shown.tokens
            try:
                return await send(shown.messages, shown.parameters)
            except (ModelHTTPError, ModelContextWindowExceededError) as error:
                self._reduce(error, view.least, shown.tokens)

    def _reduce(self, error: Exception, least: int, sent: int) -> None:
        """Halves all that can be paged or summarised, or else raises. HTTP 413 gets that once in a run."""
        is_413 = isinstance(error, ModelHTTPError) and error.status_code == 413
        if not (is_413 or isinstance(error, ModelContextWindowExceededError)):
            raise error
        spare = min((min(sent, self.ceiling or sent) - least) // 2, _MOST_AFTER_A_REFUSAL)
        if spare >= SMALLEST_PAGE and not (is_413 and self.ceiling):
            self.ceiling = least + spare
        elif is_413 or self.is_a_part:
            how = "HTTP 413" if is_413 else "for its context"
            message = f"The model's server refused the request as too large ({how}), and no reduction is left."
            raise Refused(message) from error.__cause__
        else:
            raise error


def reserve(settings: ModelSettings | None) -> int:
    return (settings or {}).get("max_tokens") or DEFAULT_RESERVE
