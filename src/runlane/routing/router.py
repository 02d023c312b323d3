"""Takes one request through its route: the choice, each candidate in turn, and the receipt."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from runlane.ledger.ops import Row
from runlane.routing import conversation, failures, fitness, situation, strategies
from runlane.routing.draft import Draft, may_be_billed
from runlane.routing.host import Host
from runlane.routing.model import BadReport, MissingKey, Model, reported
from runlane.routing.receipts import SPENT, Candidate, Status
from runlane.routing.request import Request
from runlane.routing.situation import Cooldown, Situation
from runlane.routing.specs import Strategy
from runlane.routing.strategies import CATALOGUE, ORIGINAL, Seat
from runlane.schemas.blocks import block
from runlane.schemas.errors import BudgetExceeded, InvalidInput, Permanent, Unavailable
from runlane.schemas.redaction import MASK, redact
from runlane.schemas.values import printable
from runlane.telemetry import conventions

_UNPRICED = "it has no price, and a cost budget applies"
_ENDS_THE_ROUTE = (Permanent, BudgetExceeded)


class Routed(NamedTuple):
    value: Any
    text: str | None
    overdrew: bool


class NoModelLeft(Unavailable):
    """`retry_after` is the time until the first of the servers that asked for a pause may be called again."""

    retry_after: float | None = None


async def route(host: Host, request: Request) -> Routed:
    talk = conversation.read(request.messages)
    keys = situation.keys_of(request.route, host.scope, talk)
    look = partial(situation.look, request, host.scope, host.step, keys, continues=bool(talk.current.replies))
    while (found := await host.read(look)).bar:
        await host.afford(found.bar)
    needs = fitness.Needs(request.needs | talk.needs, talk.tokens if request.tokens is None else request.tokens)
    trial = _Trial(host, request, found, needs)
    decisions = await host.decisions(found.policies)
    if original := _original(request, found):
        await trial.read_catalogue()
        placement, seats = await strategies.by_catalogue(found, talk, decisions, host.scope, original, trial.is_out)
    else:
        placement, seats = await strategies.by_group(found, talk, decisions, host.scope)
    if placement.decided:  # nothing is acted on before it is on record
        await decisions.sink.flush()
    scope = host.scope
    about = {"tenant": scope.tenant, "session": scope.session, "task_id": scope.task_id, "attempt": host.attempt}
    draft = Draft(found, placement, keys, len(talk.current.replies), route=request.route, step=host.step, **about)
    return await trial.run(draft, seats)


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


class _Trial:
    """Tries candidates until one answers."""

    _draft: Draft

    def __init__(self, host: Host, request: Request, found: Situation, needs: fitness.Needs) -> None:
        self._host = host
        self._request = request
        self._found = found
        self._needs = needs
        self._offers: dict[str, fitness.Offer] = {}
        self._messages: dict[str, str] = {}
        self._last_error: Exception | None = None

    async def read_catalogue(self) -> None:
        given = self._request.catalogue
        self._offers = fitness.offers(await self._host.invoke(given) if callable(given) else given)

    def is_out(self, model: str) -> bool:
        return self._obstacle(Seat(model, CATALOGUE, 0), pressed=False) is not None

    async def run(self, draft: Draft, seats: list[Seat]) -> Routed:
        self._draft = draft
        # If cooldowns alone would leave a request with no call at all, it is better tried than blocked. So a second
        # pass is `pressed`: it heeds only the pauses that servers have asked for.
        for pressed in (False, True):
            for seat in seats:
                if seat.model in self._messages:
                    continue
                if why := self._obstacle(seat, pressed=pressed):
                    if not pressed:
                        draft.note(seat, "skipped", why)
                elif await self._admit(seat, pressed=pressed) and (routed := await self._call(seat)):
                    return routed
            if draft.calls:
                break
        bar = (await self._store("failed"))["bar"]
        raise (
            BudgetExceeded(bar["message"], budget=bar["budget"]) if bar else self._exhausted(seats)
        ) from self._last_error

    def _unfit(self, seat: Seat) -> str | None:
        """What waiting would not mend."""
        model, offer = self._found.models[seat.model], self._offers.get(seat.model)
        if self._found.metered and not model.is_priced:
            return _UNPRICED
        if seat.group == CATALOGUE and offer is None:
            return "it is not in the catalogue"
        return None if seat.group == ORIGINAL else self._needs.unmet_by(model, offer)

    def _obstacle(self, seat: Seat, *, pressed: bool) -> str | None:
        cooldown = self._found.cooldowns.get(seat.model, Cooldown())
        if unfit := self._unfit(seat):
            return unfit
        if cooldown.asked_seconds:
            return f"cooling down for another {cooldown.asked_seconds:.1f} s, as its Retry-After asked"
        if cooldown.seconds and not pressed:
            return f"cooling down for another {cooldown.seconds:.1f} s after a failure"
        return None

    async def _admit(self, seat: Seat, *, pressed: bool) -> bool:
        """Records the intent to call, and then checks budget, cooldown and catalogue as they now are."""
        self._draft.note(seat, "unfinished")
        try:
            while bar := (await self._store("unfinished", starts=True))["bar"]:
                self._draft.note(seat, "skipped", SPENT)
                await self._store("refused")
                await self._host.afford(bar)
                self._draft.note(seat, "unfinished")
            if seat.group == CATALOGUE:
                await self.read_catalogue()
            if why := self._obstacle(seat, pressed=pressed):
                self._draft.note(seat, "skipped", why)
                return False
            await self._host.count_call()
        except Exception as error:
            if self._draft.candidates[-1].outcome == "unfinished" and not isinstance(error, Unavailable):
                self._draft.note(seat, "skipped", f"{type(error).__name__} was raised before the call")
                await self._store("refused")
            raise
        return True

    async def _call(self, seat: Seat) -> Routed | None:
        model, started = Model(seat.model, self._found.models[seat.model], self._draft.id), time.monotonic()

        def note(outcome: str, why: str | None = None) -> Candidate:
            return self._draft.note(seat, outcome, why, reported(model), seconds=round(time.monotonic() - started, 3))

        try:
            with _span(self._request.route, model):
                async with asyncio.timeout(model.timeout) as timer:
                    value = await self._host.invoke(partial(self._request.call, model))
        except asyncio.CancelledError:
            await self._store("unfinished", note("unfinished", "it was interrupted"))
            raise
        except BadReport:
            await self._store("failed", note("unfinished", "the use that it reported was not valid"))
            raise
        except _ENDS_THE_ROUTE as error:
            await self._store("failed", note("failed", f"raised {type(error).__name__}"))
            raise
        except Exception as error:
            earlier = self._found.cooldowns.get(seat.model, Cooldown()).failures
            failure = failures.overdue(model.timeout, earlier) if timer.expired() else failures.diagnose(error, earlier)
            self._last_error, self._messages[seat.model] = error, _message(error, model)
            rest = failure.rest and {"model": seat.model, **failure.rest._asdict()}
            await self._store(
                "unfinished", note("timed_out" if failure.timed_out else "failed", failure.why), rest=rest
            )
            return None
        answered = note("answered")
        try:
            text = self._host.encode(value)
        except InvalidInput:  # the call was made all the same
            await self._store("answered", answered)
            raise
        return Routed(value, text, (await self._store("answered", answered, result=text))["bar"] is not None)

    async def _store(
        self,
        status: Status,
        call: Candidate | None = None,
        *,
        starts: bool = False,
        rest: Row | None = None,
        result: str | None = None,
    ) -> Row:
        entry, amounts = self._draft.entry(status, starts=starts), None
        if rest:
            entry["rest"] = rest
        if call and may_be_billed(call):
            tokens = None if call.input_tokens is None else call.input_tokens + (call.output_tokens or 0)
            cost = None if call.cost is None else f"{call.cost:f}"
            amounts = {"tokens": tokens, "cost": cost, "model": call.model, "receipt": self._draft.id}
        reply = await self._host.store(entry, amounts, result)
        self._found.cooldowns = situation.cooldowns(reply)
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
        error = NoModelLeft(text)
        error.retry_after = min(self._found.cooldowns.get(seat.model, Cooldown()).asked_seconds for seat in fit) or None
        return error


@block
def _span(route: str, model: Model) -> Iterator[None]:
    about = {"runlane.route": route, "runlane.receipt": model.receipt}
    with conventions.model_call(model.provider, model.name, about) as span:
        try:
            yield
        finally:
            if use := reported(model):
                span.set(conventions.usage(use.input_tokens, use.output_tokens))


def _message(error: Exception, model: Model) -> str:
    """For the caller's eyes. It never goes into a receipt."""
    try:
        said = "" if isinstance(error, MissingKey) else " ".join(str(error)[:2000].split())
        key = model.api_key
    except Exception:
        return ""
    return printable(redact(said.replace(key, MASK) if key else said)[:200])
