"""An app's resources, which a process opens once and its handlers reach by their types."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, asynccontextmanager
from typing import TypeVar

from runlane.schemas.errors import InvalidInput
from runlane.schemas.values.classes import attributes
from runlane.telemetry import logs
from runlane.workers.replay.contents import immutable

T = TypeVar("T")
Lifespan = Callable[[], AbstractAsyncContextManager[object] | AbstractContextManager[object]]


class Resources:
    def __init__(self, given: object = None) -> None:
        """`given` is what a lifespan yields: one resource, a tuple of them, or None."""
        self._held = given if type(given) is tuple else () if given is None else (given,)
        if len(set(map(type, self._held))) < len(self._held):
            raise InvalidInput(
                "The lifespan yields two resources of one type. Put them in a dataclass, and yield that."
            )
        self.names: dict[int, str] = {}
        """By id. A resource outlives the attempt, so a replay knows it by name, as it does a global."""
        for resource in self._held:
            name = type(resource).__name__
            slots = {slot: getattr(resource, slot, None) for slot in getattr(type(resource), "__slots__", ())}
            members = resource._asdict() if hasattr(type(resource), "_fields") else attributes(resource) | slots
            if isinstance(resource, Mapping):
                members = {str(key): it for key, it in resource.items()}
            for field, member in members.items():
                if not (field.startswith("_") or immutable(member)):
                    self.names.setdefault(id(member), f"{name}.{field}")
            self.names[id(resource)] = name

    def get(self, kind: type[T]) -> T:
        found = [it for it in self._held if isinstance(it, kind)]
        if len(found) != 1:
            held = ", ".join(type(it).__name__ for it in self._held) or "nothing"
            raise InvalidInput(f"`App(lifespan=...)` must yield exactly one {kind.__name__}, and it yields {held}.")
        return found[0]


@asynccontextmanager
async def opened(lifespan: Lifespan | None) -> AsyncIterator[Resources]:
    async with AsyncExitStack() as stack:
        with logs.giving_way():
            if lifespan is None:
                given = None
            elif isinstance(manager := lifespan(), AbstractAsyncContextManager):
                given = await stack.enter_async_context(manager)
            elif isinstance(manager, AbstractContextManager):
                given = stack.enter_context(manager)
            else:
                raise InvalidInput("lifespan must give a context manager. Decorate it with @asynccontextmanager.")
        yield Resources(given)
