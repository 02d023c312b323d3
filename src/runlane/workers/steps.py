"""Steps, which may run again until their result is stored, and effects, which never run again unasked."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from inspect import iscoroutinefunction
from typing import Any, TypeVar, cast

from runlane.schemas import values
from runlane.schemas.errors import NotPerformed
from runlane.workers import failures, hints, seams
from runlane.workers.journal import Journal
from runlane.workers.naming import Operation

log = logging.getLogger("runlane.worker")

F = TypeVar("F", bound=Callable[..., Any])

_RECONCILE = "__runlane_reconcile__"


@dataclass(frozen=True, slots=True)
class Happened:
    """A reconcile check's word that the effect did happen, with the result to keep for it."""

    result: Any = None


def reconcile(check: Callable[..., object]) -> Callable[[F], F]:
    """Gives an effect's function a check, which is asked before a person when the effect's outcome is unknown.

    `check` gets the effect's arguments. It returns `Happened(result)`, or None to leave the question to a person. It
    cannot say that nothing happened, because a request may still be on its way.
    """

    def attach(function: F) -> F:
        async def call_async(*args: object, **kwargs: object) -> object:
            return await function(*args, **kwargs)

        def call(*args: object, **kwargs: object) -> object:
            return function(*args, **kwargs)

        wrapper = wraps(function)(call_async if iscoroutinefunction(function) else call)
        setattr(wrapper, _RECONCILE, check)
        return cast(F, wrapper)

    return attach


def reconciled_like(model: object, function: F) -> F:
    """`function` with the reconcile check of `model`, if that has one."""
    check = getattr(model, _RECONCILE, None)
    return reconcile(check)(function) if check else function


async def step(journal: Journal, operation: Operation, work: partial[Any]) -> Any:
    stored = await journal.replay(operation)
    if stored and stored.value is not None:
        return hints.step_value(stored.value, work)
    if stored:  # an earlier deploy ran it as an effect, with an unknown outcome
        await journal.halt(operation)
    try:
        try:
            text = _encoded(journal, operation, await journal.invoke(operation, work))
        except Exception as error:
            await journal.failed(operation, error)
            raise
        await _store(journal, operation, text)
    except asyncio.CancelledError:
        journal.given_up(operation)
        raise
    return hints.step_value(text, work)


async def effect(journal: Journal, operation: Operation, work: partial[Any], guarded: bool = True) -> Any:
    """`guarded` is false if the caller has consulted the seams itself."""
    stored = await journal.replay(operation)
    if stored and stored.value is not None:
        return hints.step_value(stored.value, work)
    try:
        if stored is None and guarded and not journal.doubts and (guards := seams.at("effect", journal)):
            await seams.before_effect(journal, guards, operation, work)
            await journal.replay(operation)  # another branch may have halted the run meanwhile
            if journal.returned and not operation.inside_effect():
                raise asyncio.CancelledError
        operation.effect = True
        if stored is None:
            if journal.doubts:
                await journal.halt(operation)
            await _record_intent(journal, operation, work)
    except asyncio.CancelledError:
        journal.given_up(operation)
        raise
    try:
        text = await (_reconciled(journal, operation, work) if stored else _performed(journal, operation, work))
        if text is not None:
            await _store(journal, operation, text)
    except NotPerformed:
        raise
    except BaseException:
        # The handler may catch this, as `asyncio.timeout` does, and try some other way to the same end.
        journal.halted = True
        raise
    if text is None:
        await journal.halt(operation)
    journal.doubts.discard(operation.key)
    return hints.step_value(text, work)


async def _record_intent(journal: Journal, operation: Operation, work: partial[Any]) -> None:
    try:
        await journal.write(operation, journal.entry(operation, "unknown", reconcilable=hasattr(work.func, _RECONCILE)))
        if journal.closed:
            raise asyncio.CancelledError
    except asyncio.CancelledError:
        journal.send(journal.entry(operation, "not_performed"))
        raise


async def _performed(journal: Journal, operation: Operation, work: partial[Any]) -> str | None:
    """The result's text, or None if nobody can tell what happened."""
    try:
        return _encoded(journal, operation, await journal.invoke(operation, work))
    except NotPerformed as error:
        await journal.write(operation, journal.entry(operation, "not_performed", failure=failures.record(error)))
        await journal.failed(operation, error)
        raise
    except Exception as error:
        text = await _reconciled(journal, operation, work)
        if text is None:
            journal.halted = True
            await journal.write(operation, journal.entry(operation, "unknown", failure=failures.record(error)))
        return text


async def _reconciled(journal: Journal, operation: Operation, work: partial[Any]) -> str | None:
    if (check := getattr(work.func, _RECONCILE, None)) is None:
        return None
    try:
        answer = await journal.invoke(operation, partial(check, *work.args, **work.keywords))
        return _encoded(journal, operation, answer.result) if isinstance(answer, Happened) else None
    except Exception as error:
        log.warning("A reconcile check of task %s failed: %r", journal.claim.task_id, failures.summary(error))
        return None


def _encoded(journal: Journal, operation: Operation, result: object) -> str:
    return values.encode(result, f"The result of step {operation.key[1]!r}", limit=journal.link.payloads.limit)


async def _store(journal: Journal, operation: Operation, text: str) -> None:
    stored = await journal.link.stow(journal.claim.task_id, text)
    await journal.write(operation, journal.entry(operation, "done", value=stored))
