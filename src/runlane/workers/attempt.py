"""Runs one claimed attempt to an outcome."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from runlane.ledger import pointers
from runlane.schemas.runs import Claim, Decided, Ending, Outcome, Wait
from runlane.workers import failures, inputs, seams
from runlane.workers.context import Context
from runlane.workers.handler import Handler
from runlane.workers.journal import Journal
from runlane.workers.link import Link
from runlane.workers.naming import Names
from runlane.workers.sync_context import SyncContext

# A suspended or cancelled handler may take until its timeout to unwind. For any other reason it gets this long,
# which is well inside what is left of a lease.
_UNWIND_SECONDS = 0.25
_PATIENT = ("suspended", "cancelled")


class Supervised:
    """A run's clock and its one outcome, wherever its handler runs."""

    def __init__(self, claim: Claim, handler: Handler, report: Callable[[Outcome], None]) -> None:
        self.claim = claim
        self.handler = handler
        self.ending: Ending | None = None
        self.reported = False
        self.started_at = time.monotonic()
        self._report = report
        self._loop = asyncio.get_running_loop()
        left = claim.seconds_to_deadline
        if left is not None and left < handler.timeout:
            self._timer = self._loop.call_later(left, self.interrupt, "expired")
        else:
            self._timer = self._loop.call_later(handler.timeout, self.interrupt, "timed_out")

    def interrupt(self, why: Ending) -> None:
        """The first reason stands. A run that will not stop is abandoned, and its fence then refuses its writes."""
        if self.reported:
            return
        if self.ending is None:
            self.ending = why
            self._stop()
        if why not in _PATIENT:
            self._loop.call_later(_UNWIND_SECONDS, self._give_up)

    def _stop(self) -> None:
        raise NotImplementedError

    def _give_up(self) -> None:
        raise NotImplementedError

    def _finish(self, outcome: Outcome) -> None:
        if not self.reported:
            self.reported = True
            self._timer.cancel()
            self._report(outcome)

    def _outcome(self, how: Ending, **details: Any) -> Outcome:
        outcome: Outcome = {"id": self.claim.task_id, "fence": self.claim.fence, "how": how, **details}  # type: ignore[typeddict-item]
        if how in ("failed", "timed_out"):
            outcome["backoff"] = self.handler.retry.backoff(self.claim.failures)
        return outcome

    def _interrupted(self, why: Ending) -> Outcome:
        reasons = {
            "timed_out": f"The run timed out after {self.handler.timeout:g} s.",
            "expired": "Its deadline passed while it was running.",
            "lost": "The worker lost its lease.",
        }
        return self._outcome(why, error=reasons.get(why))


class Attempt(Supervised):
    def __init__(self, claim: Claim, handler: Handler, report: Callable[[Outcome], None], link: Link) -> None:
        super().__init__(claim, handler, report)
        self._link = link
        self._journal: Journal | None = None
        self._waits: list[Wait] = []
        self._decided: list[Decided] = []
        self._interruptible = False
        self._context = contextvars.copy_context()
        self._task = self._loop.create_task(self._run(), context=self._context)

    def _stop(self) -> None:
        if self._journal:
            self._waits = self._journal.waits()
            self._journal.closed = True
        if self._interruptible:
            self._task.cancel()

    def _give_up(self) -> None:
        if self.ending and not self.reported:
            self._finish(self._interrupted(self.ending))
            self._task.cancel()
            if self._journal:
                self._journal.abort()

    def _interrupted(self, why: Ending) -> Outcome:
        return self._outcome(why, waits=self._waits) if why == "suspended" else super()._interrupted(why)

    async def _run(self) -> None:
        outcome = None
        if self.ending is None:
            self._interruptible = True
            try:
                outcome = await self._handle()
            except GeneratorExit:
                raise
            except BaseException as error:  # also `sys.exit()`, which should end the task and not the worker
                outcome = self._failure(error)
            self._interruptible = False
        if (journal := self._journal) and not journal.is_quiet():
            await self._wind_down(journal)
        if self.claim.solo:  # its process ends with its outcome
            await self._link.decisions.catch_up()
        outcome = outcome if outcome and not self.ending else self._interrupted(self.ending or "lost")
        if self._decided:
            void: list[Decided] = [{**it, "outcome": "not_applied", "flagged": False} for it in self._decided]
            outcome["decided"] = void if self.ending else self._decided
        self._finish(outcome)
        self._journal = None  # it refers back to this, which would leave the run's values to the cycle collector

    async def _handle(self) -> Outcome:
        claim, handler = self.claim, self.handler
        if claim.creator_bar:
            raise seams.Refused(f"The account that created it, {claim.created_by!r}, is {claim.creator_bar}.")
        link, text = self._link, claim.args
        if text is None or pointers.key_of(text):
            text = await link.run(partial(inputs.arguments, claim, link.payloads))
        for_goal = handler.for_goal if claim.goal_id else None
        arguments = {} if for_goal else handler.signature.arguments(text)  # a goal picks its task's arguments later
        stored = await link.run(partial(inputs.stored_entries, claim, link.payloads)) if claim.attempt > 1 else {}
        journal = self._journal = Journal(claim, link, Names(self._task, self._context), stored, self.interrupt)
        if claim.policies > link.decisions.revision:
            await link.decider(claim)
        if claim.policies and (guards := seams.at("start", journal)):
            await seams.before_start(journal, guards, text, self._decided)
        try:
            if for_goal:
                returned = await for_goal(handler, journal, text, partial(self._call, journal))
            else:
                returned = await self._call(journal, arguments)
        finally:
            if self.ending is None and not journal.is_quiet():
                await journal.finish_effects()
            journal.closed = True
        if journal.halted:  # the handler went on without an effect's result, so its own result cannot stand
            return self._outcome("suspended", waits=[])
        result = handler.signature.result(returned, link.payloads.limit)
        if link.decisions.revision and (guards := seams.at("result", journal)):
            result = await seams.before_settle(await self._reopened(journal), guards, text, result, self._decided)
        return self._outcome("succeeded", result=await link.stow(claim.task_id, result))

    async def _reopened(self, journal: Journal) -> Journal:
        """A journal for what follows the handler. The handler's own stays closed to whatever it left running."""
        if not journal.is_quiet():
            await self._wind_down(journal)
        if self.ending:
            raise asyncio.CancelledError
        names = Names(self._task, self._context)
        self._journal = Journal(self.claim, self._link, names, journal.stored, self.interrupt)
        return self._journal

    def _call(self, journal: Journal, arguments: dict[str, Any]) -> Awaitable[Any]:
        function = self.handler.function
        if self.handler.is_async:
            return function(Context(journal), **arguments)  # type: ignore[no-any-return]
        return self._in_thread(journal, partial(function, SyncContext(journal), **arguments))

    def _in_thread(self, journal: Journal, handle: Callable[[], object]) -> asyncio.Future[Any]:
        def as_root() -> object:
            journal.names.root.owner = threading.current_thread()
            return handle()

        return journal.in_thread(as_root)

    async def _wind_down(self, journal: Journal) -> None:
        journal.abort()
        # A thread that is still at work keeps the session, so that the next task does not start beside it.
        if journal.threads and self.ending and (self.ending != "suspended" or not self.handler.is_async):
            await asyncio.wait(journal.threads)
        await journal.flush()

    def _failure(self, error: BaseException) -> Outcome | None:
        if self.ending:
            return None
        if isinstance(error, seams.Refused):
            return self._outcome("failed", error=str(error), permanent=True)
        outcome = self._outcome(
            "failed",
            error=failures.summary(error),
            traceback=failures.trace(error),
            permanent=failures.is_permanent(error),
        )
        outcome["backoff"] = max(outcome["backoff"], failures.retry_after(error))
        return outcome
