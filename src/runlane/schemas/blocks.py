"""`with` blocks that users' exceptions pass through."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def block(generate: Callable[P, Iterator[T]]) -> Callable[P, AbstractContextManager[T, None]]:
    """As `contextmanager`, which assigns to an exception's `__traceback__`. A frozen dataclass refuses that."""
    return wraps(generate)(lambda *args, **kwargs: _Block(generate(*args, **kwargs)))


class _Block(Generic[T]):
    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __enter__(self) -> T:
        return next(self._generator)  # type: ignore[no-any-return]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            next(self._generator, None)
        else:
            self._generator.throw(error)
