"""Which of a run's errors came out of which of its calls."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from runlane.schemas.runs import Key
from runlane.workers.replay.operations import Operation


@dataclass(slots=True)
class _Source:
    error: BaseException  # holding it keeps its id unique
    keys: list[Key] = field(default_factory=list)
    handled_by: list[Key] = field(default_factory=list)
    failure: Mapping[str, Any] | None = None


class Raised:
    def __init__(self) -> None:
        self._sources: dict[int, _Source] = {}
        self.retried: dict[Key, Mapping[str, Any]] = {}
        """This attempt's failures of calls that are to be tried again."""

    def note_handling(self, operation: Operation, error: BaseException) -> None:
        """The call is made in an `except` or a `finally` block."""
        self._sources.setdefault(id(error), _Source(error)).handled_by.append(operation.key)

    def made_while_unwinding(self, error: BaseException) -> list[Key]:
        """A block that raised another error in place of the one that it caught is left out."""
        source = self._sources.get(id(error))
        return source.handled_by if source else []

    def note(self, operation: Operation, error: BaseException, failure: Mapping[str, Any] | None = None) -> None:
        """With `failure`, it is stored, and so every replay raises it."""
        source = self._sources.setdefault(id(error), _Source(error))
        source.keys.append(operation.key)
        source.failure = source.failure or failure

    def stored_failure(self, error: BaseException) -> Mapping[str, Any] | None:
        """Set if the error is one that no retry can mend, since it is stored, or is a group with such an error."""
        if (source := self._sources.get(id(error))) and source.failure:
            return source.failure
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        return next(filter(None, map(self.stored_failure, members)), None)

    def causes(self, error: BaseException) -> list[Key]:
        """The calls whose errors led to this one."""
        sources = (self._sources.get(id(it)) for it in chain(error))
        return sorted({key for source in sources if source for key in source.keys})


def chain(error: BaseException) -> Iterator[BaseException]:
    """The error, and all that led to it or are grouped in it."""
    seen: set[int] = set()
    errors: list[BaseException | None] = [error]
    while errors:
        if (it := errors.pop()) is not None and id(it) not in seen:
            seen.add(id(it))
            yield it
            errors += it.__cause__, it.__context__, *(it.exceptions if isinstance(it, BaseExceptionGroup) else ())
