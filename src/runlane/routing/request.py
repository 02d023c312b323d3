"""What a caller asks of a route, checked."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from runlane.routing.model import Model
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput

T = TypeVar("T")
Call = Callable[[Model], Awaitable[T]] | Callable[[Model], T]
Catalogue = Mapping[str, Mapping[str, Any]]


class Options(TypedDict, total=False):
    needs: Iterable[str]
    """Capabilities, besides those that the messages show a need for."""
    tokens: int | None
    """The room that the request needs, answer included, in place of an estimate from the messages."""
    catalogue: Catalogue | Callable[[], Catalogue | Awaitable[Catalogue]] | None
    """For a phase route: each model's `capabilities`, `quota` and `tokens`, or a function that gives them."""
    original: str | None
    """For a phase route: the model that stays if nothing else will do."""


@dataclass(frozen=True)
class Request:
    route: str
    messages: Sequence[object]
    call: Callable[[Model], Any]
    needs: frozenset[str]
    tokens: int | None
    catalogue: Any
    original: str | None


def checked(route: str, messages: Sequence[object], call: Callable[[Model], Any], options: Options) -> Request:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise InvalidInput(f"route has no option {unknown[0]!r}.")
    if not isinstance(messages, (list, tuple)):
        raise InvalidInput(f"messages must be a list of objects with role and content, not {type(messages).__name__}.")
    if not callable(call):
        raise InvalidInput(
            f"call is a {type(call).__name__}. Pass a function that takes the model, without calling it."
        )
    tokens, original = options.get("tokens"), options.get("original")
    return Request(
        checks.name(route, "route"),
        list(messages),
        call,
        frozenset(checks.names(options.get("needs", ()), "needs")),
        None if tokens is None else checks.integer(tokens, "tokens", least=0),
        options.get("catalogue"),
        None if original is None else checks.name(original, "original"),
    )
