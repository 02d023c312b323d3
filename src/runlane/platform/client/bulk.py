"""The clients' operations on every task that matches a filter."""

from collections.abc import Callable, Collection
from functools import partial

from runlane.ledger.access import Scope, allow
from runlane.ledger.ops import Blocking, Op
from runlane.ledger.tasks import bulk
from runlane.platform.client.tasks import task_filter
from runlane.schemas import checks
from runlane.schemas.errors import Conflict, InvalidInput
from runlane.schemas.operations import BulkResult
from runlane.schemas.roles import Role
from runlane.schemas.spec import listing
from runlane.schemas.states import State

Confirm = Callable[[int], bool]

_FAILED = (State.FAILED, State.DEAD_LETTER)
_RETRIABLE = (*_FAILED, State.CANCELLED, State.EXPIRED)
_UNFINISHED = tuple(state for state in State if not state.final)


@allow(Role.ADMIN)
def retry_many(
    self: Scope,
    /,
    *,
    state: State | str | None = None,
    tenant: str | None = None,
    session: str | None = None,
    name: str | None = None,
    at_most: int | None = None,
    confirm: Confirm | None = None,
    dry_run: bool = False,
) -> Op[BulkResult]:
    """Retries the tasks that match, with their steps kept and each session's in order.

    Without `state`, those are the failed and the dead-lettered. If more than `at_most` match, it raises `Conflict` and
    changes nothing. `confirm` is asked with the count, and only the tasks counted are changed.
    """
    equal = task_filter(state=state, tenant=tenant, session=session, name=name)
    chosen = yield from _choose(equal, "retried", _RETRIABLE, _FAILED)
    if not (yield from goes_ahead(len(chosen), at_most, confirm, dry_run)):
        return BulkResult(matched=len(chosen))
    return BulkResult.of(len(chosen), (yield from bulk.retry(chosen)))


@allow(Role.ADMIN)
def cancel_many(
    self: Scope,
    /,
    *,
    state: State | str | None = None,
    tenant: str | None = None,
    session: str | None = None,
    name: str | None = None,
    at_most: int | None = None,
    confirm: Confirm | None = None,
    dry_run: bool = False,
    clean_up: bool = True,
) -> Op[BulkResult]:
    """Cancels the unfinished tasks that match, as `cancel` does. The other options are those of `retry_many`."""
    checks.flag(clean_up, "clean_up")
    equal = task_filter(state=state, tenant=tenant, session=session, name=name)
    chosen = yield from _choose(equal, "cancelled", _UNFINISHED, _UNFINISHED)
    if not (yield from goes_ahead(len(chosen), at_most, confirm, dry_run)):
        return BulkResult(matched=len(chosen))
    return BulkResult.of(len(chosen), (yield from bulk.cancel(chosen, equal.get("state"), clean_up=clean_up)))


def _choose(
    equal: dict[str, str], done: str, possible: tuple[State, ...], usual: Collection[State]
) -> Op[list[bulk.Chosen]]:
    if not equal:
        raise InvalidInput("Give at least one of state, tenant, session and name.")
    if "state" in equal and equal["state"] not in possible:
        raise InvalidInput(f"Only a task that is {listing(possible, 'or')} can be {done}.")
    return bulk.choose([equal["state"]] if "state" in equal else usual, equal)


def goes_ahead(
    count: int, at_most: int | None, confirm: Confirm | None, dry_run: bool, what: str = "tasks"
) -> Op[bool]:
    if confirm is not None and not callable(confirm):
        raise InvalidInput("confirm must be a function that takes the count. To set a limit, use at_most.")
    if at_most is not None and count > checks.integer(at_most, "at_most", least=0):
        raise Conflict(f"{count:,} {what} match, which is more than {at_most:,}. Nothing was changed.")
    if checks.flag(dry_run, "dry_run") or not count:
        return False
    return confirm is None or checks.flag((yield Blocking(partial(confirm, count))), "What confirm gives")
