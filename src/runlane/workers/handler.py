"""A task's function together with its policy."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runlane.ledger.ops import Op
from runlane.schemas.errors import InvalidInput
from runlane.schemas.options import Retry
from runlane.workers.hints import Signature
from runlane.workers.journal import Journal

Declared = Callable[[], Op[Mapping[str, "Handler"]]]
"""Reads the handlers that are declared in the ledger, and so may come and go while a worker runs."""

_MAY_BE_A_CONTEXT = re.compile("Context|Any|object|_empty")

Call = Callable[[dict[str, Any]], Awaitable[Any]]


@dataclass(frozen=True)
class Handler:
    function: Callable[..., Any]
    name: str
    queue: str = "default"
    retry: Retry = Retry()  # noqa: RUF009 - frozen
    timeout: float = 3600.0
    concurrency: int | None = None
    rate: float | None = None
    hold: bool = False
    for_goal: "Callable[[Handler, Journal, str, Call], Awaitable[Any]] | None" = None
    """Wraps the call when the task serves a goal. It is given the args as JSON, and passes on those that it picks."""

    def __post_init__(self) -> None:
        parameters = iter(inspect.signature(self.function).parameters.values())
        first = next(parameters, None)
        if first is None or first.kind >= first.KEYWORD_ONLY or not _MAY_BE_A_CONTEXT.search(str(first.annotation)):
            raise InvalidInput(f"Task {self.name!r} must take its context first, as in `def task(ctx, ...)`.")
        if any(p.kind is p.POSITIONAL_ONLY for p in parameters):
            raise InvalidInput(f"Task {self.name!r} has a positional-only parameter, but args are passed by name.")

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(inspect.unwrap(self.function, stop=inspect.iscoroutinefunction))

    @cached_property
    def signature(self) -> Signature:
        """Built on first use, when the hints' forward references can be resolved."""
        return Signature(self.function, self.name)

    def policy(self) -> dict[str, object]:
        """What the ledger needs to know to claim it."""
        optional = {"concurrency": self.concurrency, "rate": self.rate, "hold": self.hold}
        always = {"queue": self.queue, "attempts": self.retry.attempts, "timeout": self.timeout}
        return always | {name: value for name, value in optional.items() if value}
