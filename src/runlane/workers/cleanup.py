"""A clean-up attempt: the undos of what happened run in reverse, and then the handler is unwound where it stood.

An undo may need a client or a connection that the handler opened around its call. So it runs when the replay is at
that call, or at a later one that holds the same things. Otherwise it waits for another replay.
"""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial, update_wrapper
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeVar, cast

from runlane.schemas import values
from runlane.schemas.errors import InvalidInput
from runlane.schemas.options import CallOptions
from runlane.schemas.runs import Key
from runlane.workers import steps
from runlane.workers.journal import Journal
from runlane.workers.replay import failures, stops, watcher
from runlane.workers.replay.callables import METHODS, assigned, cells, closure, held_by, is_declared
from runlane.workers.replay.operations import Operation

log = logging.getLogger("runlane.worker")

T = TypeVar("T")


class Undoable(NamedTuple):
    """A call that has happened."""

    operation: Operation
    work: partial[Any]
    options: CallOptions
    result: object

    def undo(self) -> partial[Any]:
        assert self.options.undo
        return bound_undo(self.options.undo, self.work, self.result)


def bound_undo(undo: Callable[..., object], work: partial[Any], result: object = None) -> partial[Any]:
    """It gets the result alone if it can, and else the call's arguments too."""
    try:
        signature = inspect.signature(undo)
    except ValueError:  # a builtin
        return partial(undo, result)
    for args, keywords in (((), {}), (work.args, work.keywords)):
        with suppress(TypeError):
            signature.bind(result, *args, **keywords)
            return partial(undo, result, *args, **keywords)
    raise InvalidInput(f"undo must take the call's result, or that and then its arguments. It takes {signature}.")


def with_present_values(undo: Callable[..., object]) -> Callable[..., object]:
    """An undo runs long after its call, by when a loop's variable that it or a helper closes over is another item."""
    functions = [it for it in held_by(undo) if type(it) is FunctionType and not is_declared(it)]
    shared = {id(cell) for it in functions for name, cell in cells(it) if name in assigned(it.__code__)}
    copies: dict[int, Any] = {}
    for it in functions:
        kept = tuple(cell if id(cell) in shared else CellType() for _, cell in cells(it))
        copies[id(it)] = update_wrapper(FunctionType(it.__code__, it.__globals__, closure=kept), it)

    def copied(value: Any) -> Any:
        if type(value) is partial:
            bound = partial(copied(value.func), *map(copied, value.args), **each_copied(value.keywords))
            vars(bound).update(each_copied(vars(value)))
            return bound
        if type(value) is MethodType and id(value.__func__) in copies:
            return MethodType(copied(value.__func__), value.__self__)
        return copies.get(id(value), value)

    def each_copied(named: dict[str, Any]) -> dict[str, Any]:
        return {name: copied(value) for name, value in named.items()}

    for it in functions:  # only now, since they may call each other
        copy, held = copies[id(it)], closure(it)
        copy.__defaults__ = tuple(map(copied, it.__defaults__ or ()))
        copy.__kwdefaults__, copy.__dict__ = each_copied(it.__kwdefaults__ or {}), each_copied(vars(it))
        for name, cell in cells(copy):
            if name in held and id(cell) not in shared:
                cell.cell_contents = copied(held[name])
            elif name not in held and "__wrapped__" not in vars(it):  # a decorator may never set one of its own
                raise InvalidInput(
                    f"undo uses {name!r}, which is not set until after its call. Use the result that it gets."
                )
    return cast(Callable[..., object], copied(undo))


async def undo_at(journal: Journal, operation: Operation, performing: Awaitable[T]) -> T:
    """Replays a call that has an undo. If it is the last to be undone, the undos begin here."""
    result = await performing
    if journal.is_before_ending and not _is_any_ahead(journal) and (due := _due(journal)):
        if due[0].operation is not operation:
            return result
        at_hand = set(_resources(due[0]))
        journal.is_undoing = True
        try:
            for done in due:
                if not at_hand.issuperset(_resources(done)):
                    with journal.working(pause := journal.part("undo", "")):
                        await journal.halt(pause)  # with no question, so it is replayed at once
                await _undo(journal, done)
        finally:
            journal.is_undoing = False
        journal.watcher.wake()
    return result


async def unwind_branches(journal: Journal) -> None:
    """The handler has ended, but the branches that it left behind have `finally` blocks too."""
    forks = journal.branches.forks
    if journal.is_before_ending and forks:
        try:
            await asyncio.wait(list(forks))
        except asyncio.CancelledError:  # which is how the task's end comes
            if journal.closed:
                raise
    for task in journal.idlers:
        if not task.cancelling():
            task.cancel()
    while forks:
        ended, _ = await asyncio.wait(list(forks), timeout=watcher.GRACE_SECONDS)
        if not (ended or journal.open):
            break


async def undo_the_rest(journal: Journal) -> None:
    """For the calls that the replay never gave to the handler, and those of the clean-up itself."""
    journal.returned, journal.is_before_ending = True, False
    if left_behind := journal.cancel_open():
        await asyncio.wait(left_behind, timeout=1)
    if unmet := [key for key in journal.history.undos_not_met() if not _is_undone(journal, key)]:
        journal.raise_question(stops.diverged(journal, None, unmet))  # only the replay of a call gives its undo
    for done in _due(journal):
        await _undo(journal, done)


def _due(journal: Journal) -> list[Undoable]:
    """The latest first."""
    due = (Undoable(*it) for it in journal.undos.values() if not _is_undone(journal, it[0].key))
    return sorted(due, key=lambda it: it.operation.arrival or 0, reverse=True)


def _is_any_ahead(journal: Journal) -> bool:
    ahead = journal.history.undoable
    while ahead and (ahead[-1] in journal.undos or _is_undone(journal, ahead[-1])):
        ahead.pop()
    return bool(ahead)


def _is_undone(journal: Journal, key: Key) -> bool:
    """Or its undo has failed for good, or has been begun in this attempt."""
    undo = "undo", f"{key[1]}#{key[2]}", 1
    stored = journal.stored.get(undo)
    return undo in journal.history.taken or (stored is not None and stored.status != "unknown")


def _resources(done: Undoable) -> Iterator[int]:
    """The ids of what its undo holds that is not data."""
    undo = done.undo()
    for value in held_by(partial(undo.func, *undo.args[1:], done.options.connection, **undo.keywords)):
        try:
            if not issubclass(type(value), (FunctionType, ModuleType, partial, *METHODS)):
                values.encode(value, "value")
        except InvalidInput:
            yield id(value)


async def _undo(journal: Journal, done: Undoable) -> None:
    """An effect's undo is an effect, and a step's a step. One that fails for good keeps no other from running."""
    _, name, number = done.operation.key
    operation = journal.begin("undo", f"{name}#{number}", moves=False)
    operation.ordered, operation.is_act = False, done.operation.is_act
    work, keys = done.undo(), journal.keys
    theirs, own = keys.of(name, number), keys.of(*operation.key[1:])

    def rekeyed(value: object) -> object:
        return own if type(value) is str and value == theirs else value

    args, keywords = (work.args[0], *map(rekeyed, work.args[1:])), {k: rekeyed(v) for k, v in work.keywords.items()}
    operation.given = journal.arguments.of(work.func, args, keywords, is_undo=True)
    details = partial(work.func, *args, **keywords), done.options._replace(undo=None, identity=None)
    try:
        await journal.perform(operation, steps.effect if operation.is_act else steps.step, details)
    except Exception as error:
        log.warning("The undo of %r in task %s failed: %r", name, journal.claim.task_id, failures.summary(error))
