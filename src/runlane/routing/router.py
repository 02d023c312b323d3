"""Takes one request through its route: the choice, each candidate in turn, and the receipt."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast

from runlane.decisions.decision import Scope
from runlane.decisions.service import Decisions
from runlane.ledger.ops import Op, Row, call
from runlane.routing import charges, failures, fitness, prices, situation
from runlane.routing.conversation import Conversation, tokens_in
from runlane.routing.demand import Demand, Size
from runlane.routing.draft import Draft, may_be_billed
from runlane.routing.receipts import SPENT, Candidate, Status
from runlane.routing.request import BadReport, MissingKey, Model, Request, Withdrawn, reported, size_of
from runlane.routing.situation import Cooldown, Keys, Situation
from runlane.routing.specs import ModelSpec, Strategy
from runlane.routing.strategies import CATALOGUE, ORIGINAL, Chooser, Seat
from runlane.schemas.blocks import block
from runlane.schemas.errors import BudgetExceeded, InvalidInput, Permanent, Unavailable
from runlane.schemas.redaction import MASK, redact
from runlane.schemas.runs import Claim, Entry
from runlane.schemas.values import printable, to_json
from runlane.telemetry import conventions
from runlane.workers import threads

log = logging.getLogger("runlane.routing")

_UNPRICED = "it has no price, and a cost budget applies"


@dataclass
class Host:
    """Where a route runs. This is a client's host, with no fence and no budget. A run's, in `durable`, adds those."""

    scope: Scope
    read: Callable[[Callable[[], Op[Any]]], Awaitable[Any]]
    decisions: Callable[[int], Awaitable[Decisions]]
    """Gives them with policies no older than a revision."""
    start_thread: Callable[[threads.Runnable], None]
    attempt: int | None = None
    step: str | None = None
    has_begun: bool = False
    """The caller has been given a part of an answer, so no other model can take over."""
    always_charges: ClassVar[bool] = False
    """Also outside a task."""

    async def look(self, request: Request, conversation: Conversation) -> tuple[Keys, Situation]:
        about, continues = (request.route, self.scope, conversation), bool(conversation.current.replies)
        is_named = self.scope.session or self.scope.task_id
        keys = situation.keys_of(*about) if is_named else await self.read(partial(situation.keys_by_history, *about))
        return keys, await self.read(partial(situation.look, request, self.scope, self.step, keys, continues=continues))

    def misfit(self, model: str, spec: ModelSpec) -> str | None:
        """Why this host cannot call the model, if it cannot."""
        return None

    def guess(self, tokens: int, result: str | None) -> dict[str, int]:
        """The counts for a call whose use is not known."""
        return {"input": tokens, "output": tokens_in(result or "")}

    async def invoke(self, work: Callable[[], Any]) -> Any:
        """Calls the user's function, sync or async, so that it can be given up on."""
        return await threads.apart(work, self.start_thread)

    async def afford(self, shortfall: Row) -> None:
        """Returns once the budget has been raised, or raises `BudgetExceeded`."""
        raise AssertionError("only a task has a budget")

    async def count_call(self) -> None:
        """A call is about to start. May raise `BudgetExceeded`."""

    def encode(self, value: object) -> str | None:
        """What to store of a call's value, if anything. May raise `InvalidInput`."""
        return None

    async def store(self, entry: Row, amounts: Row | None, result: str | None) -> Row:
        """Writes a receipt together with a call's charge and its result."""
        try:
            return await self.write(entry, amounts)
        except Unavailable as outage:
            if entry["record"]["status"] != "answered":
                raise
            # The answer is paid for, and nothing would replay it.
            log.warning("Receipt %s stays unfinished. %s", entry["record"]["id"], outage)
            return {"shortfall": None, "cooldowns": {}}

    async def write(self, entry: Row, amounts: Row | None) -> Row:
        return cast(Row, await self.read(partial(store_receipt, None, entry)))


def store_receipt(claim: Claim | None, entry: Row, step: Entry | None = None) -> Op[Row]:
    """Gives any `shortfall` or `excess`, the `cooldowns`, and whether the task is `cancelled`. May raise `Fenced`.

    A start that must wait or has a shortfall is not stored, and its reply says only that.
    """
    task, fence = (claim.task_id, claim.fence) if claim else (None, None)
    return call("store_receipt", of_task=task, run=fence, entry=to_json(entry), step=step and to_json(step))


class Routed(NamedTuple):
    value: Any
    overdrew: bool


async def route(host: Host, request: Request) -> Routed:
    conversation, scope = Conversation(request.messages), host.scope
    keys, found = await host.look(request, conversation)
    if found.shortfall and not found.shortfall.get("asks"):  # a top-up waits until it is known what the call needs
        await host.afford(found.shortfall)
    failover = _Failover(host, request, found, conversation)
    chooser = Chooser(found, conversation, await host.decisions(found.policies), scope)
    if original := _original(request, found):
        await failover.read_catalogue()
        placement, seats = await chooser.by_catalogue(original, failover.is_out)
    else:
        placement, seats = await chooser.by_group()
    if placement.decided:  # nothing is acted on before it is on record
        await chooser.decisions.sink.flush()
    about = {"tenant": scope.tenant, "session": scope.session, "task_id": scope.task_id, "attempt": host.attempt}
    replies = len(conversation.current.replies)
    draft = Draft(found, placement, keys, replies, route=request.route, step=host.step, **about)
    return await failover.run(draft, seats)


def _original(request: Request, found: Situation) -> str | None:
    given = {"catalogue": request.catalogue, "original": request.original}
    for name, value in given.items():
        if (value is None) == (found.route.strategy is Strategy.PHASE):
            verb = "needs" if value is None else "takes no"
            raise InvalidInput(
                f"The route {request.route!r} has the strategy {found.route.strategy}, which {verb} {name}."
            )
    if request.original is not None and request.original not in found.models:
        raise InvalidInput(f"original is {request.original!r}, which is not declared under models.")
    return request.original


class _Failover:
    """Tries candidates until one answers."""

    _draft: Draft

    def __init__(self, host: Host, request: Request, found: Situation, conversation: Conversation) -> None:
        self._host = host
        self._request = request
        self._found = found
        self._needs = request.needs | conversation.needs
        self._tokens = conversation.tokens if request.tokens is None else request.tokens
        self._input = self._tokens if request.tokens is None else max(self._tokens - (request.max_tokens or 0), 0)
        self._offers: dict[str, fitness.Offer] = {}
        self._messages: dict[str, str] = {}
        self._last_error: Exception | None = None
        self._overloaded: set[str] = set()
        self._sent = 0

    async def read_catalogue(self) -> None:
        given = self._request.catalogue
        self._offers = fitness.offers(await self._host.invoke(given) if callable(given) else given)

    def is_out(self, model: str) -> bool:
        return self._obstacle(Seat(model, CATALOGUE, 0), last_resort=False) is not None

    async def run(self, draft: Draft, seats: list[Seat]) -> Routed:
        self._draft = draft
        # If cooldowns alone would leave a request with no call at all, it is better tried than blocked. So a second
        # pass, the last resort, heeds only the pauses that servers have asked for.
        for last_resort in (False, True):
            for seat in seats:
                if seat.model in self._messages:
                    continue
                if why := self._obstacle(seat, last_resort=last_resort):
                    if not last_resort:
                        draft.note(seat, "skipped", why)
                elif routed := await self._try(seat, last_resort=last_resort):
                    return routed
            if draft.calls:
                break
        if shortfall := (await self._store("failed"))["shortfall"]:
            raise BudgetExceeded(shortfall["message"], budget=shortfall["budget"]) from self._last_error
        raise self._exhausted(seats) from self._last_error

    def _unfit(self, seat: Seat) -> str | None:
        """What waiting would not mend."""
        model, offer = self._found.models[seat.model], self._offers.get(seat.model)
        if misfit := self._host.misfit(seat.model, model):
            return misfit
        if "cost" in self._found.limited and not prices.is_priced(model, model.name or seat.model):
            return _UNPRICED
        if seat.group == CATALOGUE and offer is None:
            return "it is not in the catalogue"
        return None if seat.group == ORIGINAL else fitness.unmet(self._needs, self._tokens, model, offer)

    def _obstacle(self, seat: Seat, *, last_resort: bool) -> str | None:
        cooldown = self._found.cooldown(seat.model)
        if unfit := self._unfit(seat):
            return unfit
        if cooldown.asked_seconds:
            return f"cooling down for another {cooldown.asked_seconds:.1f} s, as its Retry-After asked"
        if cooldown.seconds and not last_resort:
            return f"cooling down for another {cooldown.seconds:.1f} s after a failure"
        return None

    async def _try(self, seat: Seat, *, last_resort: bool) -> Routed | None:
        """A model is called again only if a budget has cut its answer off, and is then topped up."""
        demand = self._demand(seat.model) if self._found.limited else None
        while seat.model not in self._messages and await self._admit(seat, demand, last_resort=last_resort):
            if routed := await self._call(seat, demand):
                return routed
        return None

    def _demand(self, model: str) -> Demand:
        spec, request = self._found.models[model], self._request
        size = request.size(spec) if request.size else Size(self._input, request.max_tokens)
        return Demand(size, spec.context, partial(prices.dearest, spec, spec.name or model))

    async def _admit(self, seat: Seat, demand: Demand | None, *, last_resort: bool) -> bool:
        """Records the intent to call once its budgets have room, and checks cooldown and catalogue as they now are."""
        self._draft.note(seat, "unfinished")
        estimate = self._estimate(seat.model) if self._host.attempt or self._host.always_charges else None
        start: Row = {"starts": True, "estimate": estimate} | ({"demand": demand.row()} if demand else {})
        try:
            while shortfall := (reply := await self._store("unfinished", **start))["shortfall"]:
                self._draft.note(seat, "skipped", SPENT)
                await self._store("refused")
                await self._host.afford(demand.refused(shortfall) if demand else shortfall)
                self._draft.note(seat, "unfinished")
            if demand:
                demand.grant(reply["excess"])
            if seat.group == CATALOGUE:
                await self.read_catalogue()
            if why := self._obstacle(seat, last_resort=last_resort):
                self._draft.note(seat, "skipped", why)
                return False
            await self._host.count_call()
        except Exception as error:
            if self._draft.candidates[-1].outcome == "unfinished" and not isinstance(error, Unavailable):
                self._draft.note(seat, "skipped", f"{type(error).__name__} was raised before the call")
                await self._store("refused")
            raise
        return True

    async def _call(self, seat: Seat, demand: Demand | None) -> Routed | None:
        max_tokens = (demand.max_tokens if demand else None) or self._request.max_tokens
        model, started = Model(seat.model, self._found.models[seat.model], self._draft.id, max_tokens), time.monotonic()

        def note(outcome: str, why: str | None = None) -> Candidate:
            self._sent = size_of(model)
            return self._draft.note(seat, outcome, why, reported(model), seconds=round(time.monotonic() - started, 3))

        try:
            with _span(self._request.route, model):
                async with asyncio.timeout(model.timeout) as timer:
                    value = await self._host.invoke(partial(self._request.call, model))
        except asyncio.CancelledError:
            await self._store("unfinished", note("unfinished", "it was interrupted"), may_have_run=True)
            raise
        except BadReport:
            await self._store("failed", note("unfinished", "the use that it reported was not valid"), may_have_run=True)
            raise
        except Withdrawn as error:
            self._draft.note(seat, "skipped", str(error))
            await self._store("refused")
            raise
        except (Permanent, BudgetExceeded) as error:
            await self._store("failed", note("failed", f"raised {type(error).__name__}"))
            raise
        except Exception as error:
            earlier = self._found.cooldown(seat.model).failures
            failure = failures.diagnose(error, earlier, model.timeout if timer.expired() else None)
            rest = {"model": seat.model, "seconds": failure.cooldown, "asked": failure.asked}
            if self._host.has_begun:
                is_blameless = failure.cooldown is None or timer.expired()  # its reader may have been the slow one
                broken = note("unfinished", f"its answer broke off: {failure.why}")
                await self._store("failed", broken, may_have_run=True, rest=None if is_blameless else rest)
                raise
            self._last_error, self._messages[seat.model] = error, _message(error, model)
            if failures.is_overload(error):
                self._overloaded.add(seat.model)
            failed = note("timed_out" if failure.timed_out else "failed", failure.why)
            sent = timer.expired() or failures.may_have_run(error)
            await self._store("unfinished", failed, may_have_run=sent, rest=None if failure.cooldown is None else rest)
            return None
        if demand and not self._request.size and (use := reported(model)) and demand.cut_off(use.output_tokens):
            await self._store("unfinished", note("failed", "a budget had no room for the rest of its answer"))
            return None
        answered = note("answered")
        try:
            text = self._host.encode(value)
        except InvalidInput:  # the call was made all the same
            await self._store("answered", answered, may_have_run=True)
            raise
        stored = await self._store("answered", answered, result=text, may_have_run=True)
        return Routed(value, stored["shortfall"] is not None)

    def _estimate(self, model: str, result: str | None = None) -> Row:
        counts = self._host.guess(self._sent or self._tokens, result)
        return charges.estimate_at(self._found.models[model], model, counts) | {"receipt": self._draft.id}

    async def _store(
        self,
        status: Status,
        call: Candidate | None = None,
        result: str | None = None,
        may_have_run: bool = False,
        **more: Any,
    ) -> Row:
        """`more` adds to the entry: that a call `starts`, or the `rest` that a model is to have."""
        entry, amounts = self._draft.entry(status) | more, None
        if call and may_be_billed(call):
            tokens = None if call.input_tokens is None else call.input_tokens + (call.output_tokens or 0)
            cost = None if call.cost is None else f"{call.cost:f}"
            amounts = {"tokens": tokens, "cost": cost, "model": call.model, "receipt": self._draft.id}
            if tokens is None and may_have_run:
                amounts = self._estimate(call.model, result)
        reply = await self._host.store(entry, amounts, result)
        if "cooldowns" in reply:
            self._draft.is_stored = True
            self._found.cooldowns = {model: Cooldown(*state) for model, state in reply["cooldowns"].items()}
        return reply

    def _exhausted(self, seats: list[Seat]) -> Exception:
        last = {candidate.model: candidate for candidate in self._draft.candidates}
        last |= {call.model: call for call in self._draft.calls}
        reasons = (
            f"{model}: {candidate.why}" + (f" ({said})" if (said := self._messages.get(model)) else "")
            for model, candidate in last.items()
        )
        text = f"No model of the route {self._request.route!r} answered. {'; '.join(reasons)}."
        fit = [seat for seat in seats if not self._unfit(seat)]
        if not fit:
            return (BudgetExceeded if any(self._unfit(seat) == _UNPRICED for seat in seats) else InvalidInput)(text)
        error = failures.NoModelLeft(text)
        passed_over = (seat.model for seat in fit if seat.model not in self._messages)
        error.is_overload = bool(self._overloaded) or any(self._found.cooldown(it).failures for it in passed_over)
        error.retry_after = min(self._found.cooldown(seat.model).asked_seconds for seat in fit) or None
        return error


@block
def _span(route: str, model: Model) -> Iterator[None]:
    about = {"runlane.route": route, "runlane.receipt": model.receipt}
    with conventions.model_call(model.provider, model.name, about) as span:
        try:
            yield
        finally:
            if use := reported(model):
                span.set(conventions.usage(*use[:-1]))


def _message(error: Exception, model: Model) -> str:
    """For the caller's eyes. It never goes into a receipt."""
    try:
        said = "" if isinstance(error, MissingKey) else " ".join(str(error)[:2000].split())
        key = model.api_key
    except Exception:
        return ""
    return printable(redact(said.replace(key, MASK) if key else said)[:200])
