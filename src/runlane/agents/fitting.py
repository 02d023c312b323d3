"""Sends a request so that it fits: compacted to the model's window, and reduced once more if the server refuses it."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from typing import TypeVar

from pydantic_ai.exceptions import ModelContextWindowExceededError, ModelHTTPError
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from runlane.agents.answer import Incomplete
from runlane.agents.points import Points
from runlane.agents.view import View

T = TypeVar("T")
Send = Callable[[list[ModelMessage], ModelRequestParameters], Awaitable[T]]

DEFAULT_RESERVE = 1024


class TooLarge(Incomplete):
    def __str__(self) -> str:
        return (
            "The instructions, pinned constraints, tool schemas, objective and latest tool results do not fit whole "
            f"beside the room kept for the reply. {super().__str__()}"
        )


class Refused(Incomplete):
    """HTTP 413, with no reduction left to make."""


class Fitter:
    def __init__(self, objective: str, points: Points, always_offered: Collection[str] = ()) -> None:
        self._objective = objective
        self._points = points
        self._always_offered = always_offered
        self.ceiling: int | None = None
        """In tokens, once a server has refused a request as too large. It holds for the rest of the run."""

    async def offering(self, parameters: ModelRequestParameters) -> ModelRequestParameters:
        tools = parameters.function_tools
        unwanted = await self._points.select([tool for tool in tools if tool.name not in self._always_offered])
        return replace(parameters, function_tools=[tool for tool in tools if tool.name not in unwanted])

    def view(self, messages: Sequence[ModelMessage], parameters: ModelRequestParameters) -> View:
        return View(messages, parameters, self._objective)

    async def send(self, send: Send[T], view: View, window: int | None, settings: ModelSettings | None) -> T:
        room = view.whole
        if window is not None:
            if (need := view.least + reserve(settings)) > window:
                raise TooLarge(f"They need about {need:,} tokens, and the model has {window:,}.")
            # Tokens are estimated, so a tenth of the window is left free if the essentials allow.
            room = min(room, window - window // 10 - reserve(settings))
        room = min(room, self.ceiling or room)
        try:
            return await send(*await self._compacted(view, room))
        except (ModelHTTPError, ModelContextWindowExceededError) as error:
            if not (_is_413(error) or isinstance(error, ModelContextWindowExceededError)):
                raise
            if self.ceiling is not None:
                raise _refused_again(error) from error.__cause__
        self.ceiling = max(room // 2, 1)
        try:
            return await send(*view.showing(view.kept(self.ceiling)))
        except ModelHTTPError as error:
            raise _refused_again(error) from error.__cause__

    async def _compacted(self, view: View, room: int) -> tuple[list[ModelMessage], ModelRequestParameters]:
        kept = view.kept(room)
        going = [exchange for exchange in view.rounds if exchange not in kept]
        wanted = await self._points.retain([[view.messages[place] for place in it.places] for it in going])
        return view.showing(view.kept(room, [going[number] for number in wanted]) if wanted else kept)


def reserve(settings: ModelSettings | None) -> int:
    return (settings or {}).get("max_tokens") or DEFAULT_RESERVE


def _is_413(error: Exception) -> bool:
    return isinstance(error, ModelHTTPError) and error.status_code == 413


def _refused_again(error: Exception) -> Exception:
    if _is_413(error):
        return Refused("The model's server refused the request as too large (HTTP 413), even after one reduction.")
    return error
