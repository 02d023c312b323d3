"""What passes between a caller and a route: its request, and each model that its `call` is handed."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, TypeVar

from runlane.routing import prices
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput, Permanent, Unavailable

if TYPE_CHECKING:
    from runlane.routing.demand import Size
    from runlane.routing.specs import ModelSpec

T = TypeVar("T")
N = TypeVar("N", int, Decimal)
Catalogue = Mapping[str, Mapping[str, Any]]


class MissingKey(Unavailable):
    """This process lacks a model's key, which says nothing about the model."""


class BadReport(InvalidInput):
    """The caller's mistake, made after a model has answered. Every further candidate would be paid for in vain."""


class Withdrawn(Permanent):
    """The caller will make another request in place of this one. No model is at fault, and no other is tried."""


class Use(NamedTuple):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    reasoning_tokens: int | None
    cost: Decimal | None


class Model:
    """One candidate, for one call."""

    def __init__(self, id: str, spec: "ModelSpec", receipt: str, max_tokens: int | None = None) -> None:
        self.id = id
        self.max_tokens = max_tokens
        """The limit to send on the answer: the route's `max_tokens`, or less if a budget has no room for that."""
        self.receipt = receipt
        self.url: str | None = spec.url
        self.name: str = spec.name or id
        self.provider: str = spec.provider
        self.reasoning: str | None = spec.reasoning
        self.context: int | None = spec.context
        self.timeout: float = spec.timeout.total_seconds()
        self._spec = spec
        self._uses: list[Use] = []
        self._size = 0

    @property
    def api_key(self) -> str | None:
        """From the variable that `api_key_env` names, or None if it names none."""
        if (variable := self._spec.api_key_env) is None:
            return None
        if key := os.environ.get(variable, "").strip():
            return key
        raise MissingKey(f"Set the variable {variable}, which holds the key of model {self.id!r}.")

    def used(
        self,
        input_tokens: int,
        output_tokens: int,
        *,
        cost: float | Decimal | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cache_write_1h_tokens: int | None = None,
        reasoning_tokens: int | None = None,
    ) -> None:
        """Reports use, to be charged even if the call then raises. Reports add up. `cost` replaces the estimate.

        The first two counts are totals. The cache's tokens are among the input, and reasoning is among the output.
        """
        parts = {"cache_read": cache_read_tokens, "cache_write": cache_write_tokens, "reasoning": reasoning_tokens}
        given = {kind: it for kind, it in (parts | {"cache_write_1h": cache_write_1h_tokens}).items() if it is not None}
        tokens = {"input": input_tokens, "output": output_tokens, **given}
        try:
            prices.check(tokens)
            known = prices.cost(self._spec, self.name, tokens) if cost is None else checks.amount(cost, "cost")
        except InvalidInput as error:
            raise BadReport(f"model.used: {error} If the use is not known, do not report it.") from None
        self._uses.append(
            Use(input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens, known)
        )

    def __repr__(self) -> str:
        return f"Model({self.id!r})"


def spec_of(model: Model) -> "ModelSpec":
    return model._spec


def note_size(model: Model, tokens: int) -> None:
    """Of a request that the route's messages only outline."""
    model._size = tokens


def size_of(model: Model) -> int:
    return model._size


def reported(model: Model) -> Use | None:
    if not (uses := list(model._uses)):
        return None
    *counts, costs = zip(*uses, strict=True)
    return Use._make([*map(total, counts), None if None in costs else total(costs)])


def total(amounts: Iterable[N | None]) -> N | None:
    """Of those that are known, if any is."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known[1:], known[0]) if known else None


Call = Callable[[Model], Awaitable[T]] | Callable[[Model], T]
Sizer = Callable[["ModelSpec"], "Size"]


class Options(TypedDict, total=False):
    needs: Iterable[str]
    """Capabilities, besides those that the messages show a need for."""
    tokens: int | None
    """The room that the request needs, answer included, in place of an estimate from the messages."""
    max_tokens: int | None
    """The limit on the answer, which is what a budget must have room for. Send it as `model.max_tokens`."""
    catalogue: Catalogue | Callable[[], Catalogue | Awaitable[Catalogue]] | None
    """For a phase route: each model's `capabilities`, `quota` and `tokens`, or a function that gives them."""
    original: str | None
    """For a phase route: the model that stays if nothing else will do."""


class Request:
    def __init__(
        self, route: str, messages: Sequence[object], call: Call[Any], options: Options, size: Sizer | None = None
    ) -> None:
        """runlane's own callers know a request's `size` for each model, and deal with an answer that is cut off."""
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise InvalidInput(f"route has no option {unknown[0]!r}.")
        if not isinstance(messages, (list, tuple)):
            given = type(messages).__name__
            raise InvalidInput(f"messages must be a list of objects with role and content, not {given}.")
        if not callable(call):
            given = type(call).__name__
            raise InvalidInput(f"call is a {given}. Pass a function that takes the model, without calling it.")
        tokens, longest, original = options.get("tokens"), options.get("max_tokens"), options.get("original")
        self.route = checks.name(route, "route")
        self.messages = list(messages)
        self.call: Callable[[Model], Any] = call
        self.needs = frozenset(checks.names(options.get("needs", ()), "needs"))
        self.tokens = None if tokens is None else checks.integer(tokens, "tokens", least=0)
        self.max_tokens = None if longest is None else checks.integer(longest, "max_tokens", least=1)
        self.size = size
        self.catalogue = options.get("catalogue")
        self.original = None if original is None else checks.name(original, "original")
