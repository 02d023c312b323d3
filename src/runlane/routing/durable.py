"""A routed call as a durable step. Its result, its receipt and its charge are one write, under the run's fence."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from runlane.decisions import durable as deciding
from runlane.ledger.connections.errors import Fenced
from runlane.ledger.ops import Row, T, call
from runlane.ledger.steps.journal import counting_refusal
from runlane.routing import charges, router
from runlane.routing.request import Call, Options, Request, Sizer
from runlane.schemas import checks
from runlane.schemas.blocks import block
from runlane.schemas.options import CallOptions
from runlane.workers import extension, hints, leftovers, permits, steps
from runlane.workers.context import Context, Pending
from runlane.workers.journal import Journal
from runlane.workers.replay import retries
from runlane.workers.replay.operations import Operation, current_branch


def route(
    ctx: Context,
    route: str,
    messages: Sequence[object],
    call: Call[T],
    name: str | None,
    options: Options,
    size: Sizer | None = None,
) -> Pending[T]:
    request = Request(route, messages, call, options, size)
    details = request, extension.options_of(ctx)
    step = request.route if name is None else checks.name(name, "name")
    return extension.perform(ctx, "route", step, _route, *details, identity={"messages": messages})


async def _route(journal: Journal, operation: Operation, request: Request, options: CallOptions) -> Any:
    if options.limits and not operation.is_settled:
        seen = partial(dict[str, object], route=request.route, messages=request.messages)  # for keys and costs
        return await permits.under_limits(
            lambda *call: _route(journal, operation, request, call[-1]), journal, operation, seen, options
        )
    if stored := await journal.replay(operation):
        result = await steps.restored(journal, operation, stored, request.call)
        overdrew = charges.overdrew(journal.stored.get(("spend", _charge_name(operation), operation.key[2])))
    else:
        await journal.admit(operation)
        await journal.write()
        run = _Run(journal, operation, request)
        try:
            async with aclosing(run):
                overdrew = (await router.route(run, request)).overdrew
        except Exception as error:
            permits.give_back(journal, operation)
            await retries.failed(journal, operation, error, options.retry or journal.retry)
            raise
        result = run.result
    if overdrew:
        await charges.refuse_overdraft(journal, operation)
    return result


def _charge_name(operation: Operation) -> str:
    return f"route {operation.key[1]}"


class _Run(router.Host):
    """The router's host in a task."""

    def __init__(self, journal: Journal, operation: Operation, request: Request) -> None:
        scope, decisions = deciding.scope_of(journal.claim), partial(deciding.current, journal)
        super().__init__(scope, journal.ask, decisions, journal.runtime.threads.start)
        self.result: Any = None
        self._types: str | None = None
        self._reserved: str | None = None
        """The id of its call, while that may hold a reservation."""
        self._call = request.call
        self._journal = journal
        self._operation = operation
        self.attempt, self.step = journal.claim.attempt, f"{operation.key[1]}#{operation.key[2]}"

    async def aclose(self) -> None:
        """The run may go on after an interruption, and its next call would wait for this one for ever."""
        if self._reserved:
            named = {"of_task": self._journal.claim.task_id, "call_id": self._reserved}
            await charges.even_if_stopped(self._journal.ask(partial(call, "drop_reservation", **named)))

    async def invoke(self, work: Callable[[], Any]) -> Any:
        with self._inside():
            if not ((scope := leftovers.current.get()) and scope.is_limited()):
                return await super().invoke(work)
            try:
                return await super().invoke(work if iscoroutinefunction(work) else scope.counted(work))
            except asyncio.CancelledError:
                scope.give_up()
                raise

    @block
    def _inside(self) -> Iterator[None]:
        token = current_branch.set(inside := self._journal.branches.inside(self._operation))
        try:
            yield
        except BaseException:
            inside.has_failed = True
            raise
        finally:
            self._journal.end_try(inside)
            current_branch.reset(token)

    async def afford(self, shortfall: Row) -> None:
        await charges.top_up(self._journal, self._operation, f"route {self.step}", shortfall)

    async def count_call(self) -> None:
        with self._inside():  # or else the calls that a replay skips would shift its key onto one of theirs
            await charges.count_call(self._journal)

    def encode(self, value: object) -> str:
        field = f"The result of route {self._operation.key[1]!r}"
        limit = self._journal.runtime.payloads.limit
        (text, self._types), self.result = hints.step_result(value, self._call, field, limit)
        return text

    async def store(self, entry: Row, amounts: Row | None, result: str | None) -> Row:
        journal = self._journal
        store = partial(router.store_receipt, journal.claim, entry)
        if "demand" in entry:
            self._reserved, self._operation.reserves = entry["record"]["id"], True
            reply = await charges.reserve(journal, self._operation, store)
        elif amounts is None:
            reply, self._reserved = await journal.ask(store), None
        else:
            reply, self._reserved = await charges.even_if_stopped(self._charge(entry, amounts, result)), None
        if why := reply.get("fenced") or (reply.get("cancelled") and "cancelled"):
            await journal.refused(why)
        return reply

    async def _charge(self, entry: Row, amounts: Row, result: str | None) -> Row:
        journal, operation = self._journal, self._operation
        await journal.drain()  # its text is stored before its result
        name, step = _charge_name(operation), None
        if result is None:  # the step may run again, and be charged again
            name += f"@{self.attempt}.{entry['revision']}"
        else:
            stowed = await journal.runtime.stow(journal.claim.task_id, result)
            step = journal.entry(operation, "done", value=stowed, types=self._types)
        entry["charge"] = {"name": name, "occurrence": operation.key[2], "amounts": amounts}
        try:
            store = partial(router.store_receipt, journal.claim, entry, step)
            return await journal.runtime.run(lambda: counting_refusal(journal.claim, store()))
        except Fenced as refused:
            return {"fenced": refused.why}
