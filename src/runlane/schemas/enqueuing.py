"""Middleware around an enqueue, whether a client makes it or a handler's `spawn`."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from runlane.schemas.options import NewTask

T = TypeVar("T")
EnqueueHook = Callable[[Sequence[NewTask]], AbstractContextManager[object]]


def around(
    hooks: Sequence[EnqueueHook], tasks: Sequence[NewTask], write: Callable[[], Generator[Any, Any, T]]
) -> Generator[Any, Any, T]:
    """Runs the operation `write` inside the hooks, which may change `tasks` first. None can swallow its error."""
    if not hooks:
        return (yield from write())
    with hooks[0](tasks):
        try:
            return (yield from around(hooks[1:], tasks, write))
        except BaseException as raised:
            error = raised
            raise
    raise error
