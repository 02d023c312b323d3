"""For type checkers only: the methods whose result depends on the task that they are given."""

from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, overload

from runlane.schemas.checks import Duration
from runlane.schemas.options import Arguments, BoundTask, TaskOptions, TaskRef
from runlane.schemas.records import Task, TypedTask

if TYPE_CHECKING:
    from runlane.platform.client import AsyncClient, Client

R = TypeVar("R")
Blocking = TypeVar("Blocking", covariant=True)
Awaited = TypeVar("Awaited", covariant=True)


class Overloaded(Protocol[Blocking, Awaited]):
    @overload
    def __get__(self, client: "Client", owner: type) -> Blocking: ...
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Awaited: ...


class _Options(TaskOptions, total=False):
    connection: Any


class Enqueue(Protocol):
    @overload
    def __call__(self, task: BoundTask[R], **options: Unpack[_Options]) -> TypedTask[R]: ...
    @overload
    def __call__(self, task: TaskRef, args: Arguments | None = None, **options: Unpack[_Options]) -> Task: ...


class AsyncEnqueue(Protocol):
    @overload
    async def __call__(self, task: BoundTask[R], **options: Unpack[_Options]) -> TypedTask[R]: ...
    @overload
    async def __call__(self, task: TaskRef, args: Arguments | None = None, **options: Unpack[_Options]) -> Task: ...


class Wait(Protocol):
    @overload
    def __call__(self, id: TypedTask[R], timeout: Duration | None = None) -> TypedTask[R]: ...
    @overload
    def __call__(self, id: str | Task, timeout: Duration | None = None) -> Task: ...


class AsyncWait(Protocol):
    @overload
    async def __call__(self, id: TypedTask[R], timeout: Duration | None = None) -> TypedTask[R]: ...
    @overload
    async def __call__(self, id: str | Task, timeout: Duration | None = None) -> Task: ...
