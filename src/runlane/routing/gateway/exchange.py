"""One request: it is the router's host, and passes the answer on as it comes.

An answer's last bytes are held until its receipt is stored, so the caller's next request finds its turn and its charge.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from decimal import Decimal
from functools import partial
from typing import Any

import httpx2
from pydantic_core import from_json, to_json
from starlette.types import Receive, Send

from runlane.decisions.decision import Scope
from runlane.decisions.service import Decisions
from runlane.ledger import access
from runlane.ledger.connections.database import AsyncDatabase
from runlane.ledger.connections.errors import Fenced
from runlane.ledger.ops import Row, call
from runlane.routing import charges, demand, failures, prices, router, situation
from runlane.routing.conversation import Conversation, Turn, size
from runlane.routing.gateway import keys, protocols, upstream
from runlane.routing.gateway.protocols import Protocol, Reading
from runlane.routing.request import BadReport, MissingKey, Model, Options, Request, Withdrawn, reported, spec_of
from runlane.routing.situation import Keys, Situation
from runlane.routing.specs import ModelSpec
from runlane.schemas import checks
from runlane.schemas.errors import BudgetExceeded, InvalidInput, NotFound, Unavailable
from runlane.schemas.ids import new_id

log = logging.getLogger("runlane.routing")

_CONVERSATION = ("x-conversation-id", "x-claude-code-session-id", "session-id")  # the last is Codex's
_PASSED_BACK = (b"content-type", b"request-id", b"x-request-id")
_CALLERS_FAULTS = (400, 413, 422)
_LEFT = "the caller had left"
_DRAIN_SECONDS = 0.25
_WAIT_SECONDS = 0.2
_LEASE_SECONDS, _RENEW_SECONDS = 30, 10


class Gateway:
    """What a server's requests share."""

    def __init__(self, database: AsyncDatabase) -> None:
        self.database = database
        self.decisions = Decisions(database)
        self.connections = upstream.Connections()

    async def aclose(self) -> None:
        await self.connections.aclose()
        await self.decisions.aclose()


class Refusal(Exception):
    """To be given in the caller's protocol."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


class Exchange(router.Host):
    always_charges = True

    def __init__(
        self, gateway: Gateway, key: access.Scope, protocol: Protocol, body: bytes, headers: Mapping[str, str]
    ) -> None:
        assert key.account and key.token_id and key.routes
        session = next((checks.name(headers[name], name) for name in _CONVERSATION if name in headers), None)
        scope = Scope(key.account.tenant, session, key.task_id)
        super().__init__(scope, lambda op: gateway.database.run(op()), gateway.decisions.current, _no_thread)
        self.query = ""
        self._connections, self._protocol, self._headers = gateway.connections, protocol, headers
        self._token_id, self._body = key.token_id, _object(body)
        self._route = route_for(key, self._body.get("model"))
        self._fence: int | None = None
        self._messages: list[Row] = []
        self._turns: list[Turn] = []
        self._size = demand.Size(0)
        self._has_budget = False
        self._added: Row = {}
        """To the request, for an answer that tells its use. The caller gets no event that only this has asked for."""
        self._stored: list[keys.Stored] = []
        self._receipt = ""
        self._paid = 0, Decimal(0)
        self._lost: Row | None = None
        """The charge for a call that its provider accepted, and that failed before the caller had any of it."""
        self._reading = Reading()
        self._errors: list[Exception] = []
        self._head: list[tuple[bytes, bytes]] = []
        self._last = b""
        self._has_left = self._is_calling = False

    async def run(self, receive: Receive, send: Send) -> None:
        """Raises only while nothing has been sent."""
        self._send = send
        needs = {"tools"} if self._body.get("tools") else set()
        self._size = protocols.size_of(self._body, size(self._body, needs))
        self._messages, status = self._protocol.messages(self._body), 200
        options = Options(needs=needs, tokens=self._size.input)
        request = Request(self._route, self._messages, self._call, options, lambda _: self._size)
        task = asyncio.current_task()
        assert task
        watching = asyncio.create_task(self._watch(receive, task))
        try:
            await router.route(self, request)
        except asyncio.CancelledError:
            if not self._has_left or task.uncancel():
                raise
        except Exception as error:
            if self.has_begun:
                self._last = self._last or self._broken_off(error)
            elif refused := self._callers_fault(error):
                status, self._last = refused.status_code, refused.body
                self._head = [(b"content-type", b"application/json")]
            elif not self._has_left:
                raise self._refusal(error) from None
        finally:
            watching.cancel()
        if not self.has_begun:
            await self._begin(status, (b"content-length", b"%d" % len(self._last)))
        await send({"type": "http.response.body", "body": self._last})

    async def count_tokens(self, path: str) -> tuple[int, bytes]:
        """Asks the route's models in their order. It is free, and so has no receipt."""
        _, found = await self.look(None, Conversation([]))
        if found.shortfall:
            raise self._refusal(BudgetExceeded(found.shortfall["message"]))
        ids = dict.fromkeys(id for _, id in found.route.mentions())
        if not (models := [Model(id, found.models[id], "") for id in ids if not self.misfit(id, found.models[id])]):
            raise InvalidInput(
                f"No model of the route {self._route!r} can take this request in {self._protocol.title}."
            )
        for model in models:
            with suppress(TimeoutError, MissingKey, httpx2.HTTPError, upstream.MalformedAnswer):
                async with asyncio.timeout(model.timeout), self._post(model, path, {}) as response:
                    if (status := response.status_code) in (200, *_CALLERS_FAULTS):
                        return status, upstream.masked(await upstream.whole(response), upstream.key_of(model))
        raise Refusal(502, f"No model of the route {self._route!r} counted the tokens.")

    async def _watch(self, receive: Receive, task: asyncio.Task[Any]) -> None:
        """Only the provider's call is cancelled, so that no write to the ledger is."""
        while (await receive())["type"] != "http.disconnect":
            pass
        self._has_left = True
        if self._is_calling:
            task.cancel()

    async def look(self, request: Request | None, conversation: Conversation) -> tuple[Keys, Situation]:
        """With no header, a conversation is known by the response that it names or the answer that it repeats."""
        self._turns, continues, repeats = conversation.turns, bool(conversation.current.replies), None
        if ids := self._protocol.stored(self._body):
            self._stored = await self.read(partial(keys.stored, self.scope.tenant, ids))
        if self._body.get("previous_response_id") and (before := self._stored[0]).route == self._route:
            own = situation.keys_after(before.conversation, before.message, is_new_turn=bool(conversation.current.user))
        elif self.scope.session:
            own = situation.keys_of(self._route, self.scope, conversation)
        else:
            own = situation.keys_after(new_id(), None, is_new_turn=True)
            if answered := self._turns if continues else self._turns[:-1]:
                answer = protocols.last_answer(self._messages)
                repeats = situation.digest_of_answer(self._route, self.scope, answered, answer)
        row = await self.read(partial(keys.look, self._token_id, self._route, own, repeats, continues=continues))
        if row["latest"]:
            own = situation.keys_after(*row["latest"], is_new_turn=not continues)
        if "routes" in row["situation"]:
            raise NotFound(f"The route {self._route!r} is not declared. Add it under routes, and run `runlane apply`.")
        found = situation.parsed(row["situation"], continues=continues)
        found.shortfall = row["shortfall"]  # a task's refusal needs a receipt, which is what stops its agent
        found.limited.update(row["limited"])
        self.attempt, self._fence = row["attempt"], row["fence"]
        self._has_budget = bool(found.limited)
        return own, found

    async def afford(self, shortfall: Row) -> None:
        raise BudgetExceeded(shortfall["message"])

    def misfit(self, model: str, spec: ModelSpec) -> str | None:
        account = spec.url, spec.api_key_env
        if unfit := upstream.misfit(spec, spec.name or model, self._protocol):
            return unfit
        if any(it.spec and (it.spec.url, it.spec.api_key_env) != account for it in self._stored):
            return "the request refers to something that another provider has stored"
        return None

    def guess(self, tokens: int, result: str | None) -> dict[str, int]:
        """With what the answer has shown, if one has begun."""
        counts = {"input": tokens, "output": self._reading.output}
        told = self._protocol.counts(self._reading.usage) | {"output_tokens": self._reading.output}
        known = {name.removesuffix("_tokens"): count for name, count in told.items() if count}
        with suppress(InvalidInput):
            prices.check(counts | known)
            counts |= known
        return counts

    async def write(self, entry: Row, amounts: Row | None) -> Row:
        record, self._receipt = entry["record"], entry["record"]["id"]
        amounts, self._lost = amounts or self._lost, None
        if amounts:
            self._paid = _plus(self._paid, amounts)
        if amounts and self.scope.task_id:
            name = f"route {self._route}@{self._receipt}.{entry['revision']}"
            entry["charge"] = {"name": name, "occurrence": 1, "amounts": amounts}
        if kept := self._reading.made | (set() if self._body.get("store") is False else self._reading.stored):
            entry["stored"] = keys.marks(self.scope.tenant, kept)
        tokens, cost = _plus(self._paid, entry.get("estimate") or {})
        record |= {"protocol": self._protocol.name, "token_id": self._token_id}
        record |= {"charged_tokens": tokens, "charged_cost": f"{cost:f}"}
        record.pop("reasoning", None)  # the request is not changed, so the model's setting has no part in it
        if record["status"] == "answered" and not self.scope.session:
            entry["answer"] = situation.digest_of_answer(self._route, self.scope, self._turns, str(self._reading.said))
        if "demand" in entry:
            entry["demand"] |= {"lease": _LEASE_SECONDS}
        self._reading = Reading(events=self._reading.events)
        store = partial(keys.store, self._token_id, self.scope.task_id, self._fence, entry)
        try:
            reply: Row = await self.read(store)
            while reply.get("must_wait"):
                await asyncio.sleep(_WAIT_SECONDS)
                if self._has_left:
                    raise Withdrawn(_LEFT)
                reply = await self.read(store)
        except Fenced:
            if entry.get("starts"):
                raise Refusal(401, "This key is revoked, or the run that it was for has ended.") from None
            return {"shortfall": None, "cooldowns": {}}  # the end of the run, or of its key, has charged an estimate
        return reply

    async def _call(self, model: Model) -> None:
        if self._has_left:
            raise Withdrawn(_LEFT)
        self._is_calling, self._reading = True, Reading()
        response: httpx2.Response | None = None
        renewing = asyncio.create_task(self._renew()) if self._has_budget else None

        async def send(max_tokens: int | None) -> None:
            nonlocal response
            limits = self._protocol.limiting(self._body, model, max_tokens) if max_tokens else {}
            for added in self._protocol.asking_for_use(self._body), {}:
                self._added = added
                async with self._post(model, self._protocol.path, limits) as response:
                    if await self._take(model, response):
                        break

        try:
            await demand.limited(model.max_tokens, self._size.limit, send)
        except Exception as error:
            self._errors.append(error)
            if not isinstance(error, upstream.Refused):
                if response and response.status_code == 200:
                    counts = self.guess(self._size.input, None)
                    self._lost = charges.estimate_at(spec_of(model), model.id, counts) | {"receipt": self._receipt}
            elif error.status_code in _CALLERS_FAULTS and failures.tells_of_limits(to_json(self._body).decode()):
                error.args = ()  # it may only quote the request, which must not rest the model for every tenant
            raise
        finally:
            self._is_calling = False
            self._report(model)
            if renewing:
                renewing.cancel()

    async def _renew(self) -> None:
        lease = {"token_id": self._token_id, "receipt_id": self._receipt, "seconds": _LEASE_SECONDS}
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            with suppress(Unavailable):
                await self.read(partial(call, "renew_reservation", **lease))

    def _post(self, model: Model, path: str, limits: Row) -> AbstractAsyncContextManager[httpx2.Response]:
        body = to_json(self._body | self._added | limits | {"model": model.name})
        return self._connections.post(model, self._protocol, path + self.query, body, self._headers)

    async def _take(self, model: Model, response: httpx2.Response) -> bool:
        """False if the server has refused only what was added to the request."""
        reading, key = self._reading, upstream.key_of(model)
        if (status := response.status_code) != 200:
            refusal = await upstream.whole(response)
            if status in _CALLERS_FAULTS and any(name.encode() in refusal for name in self._added):
                return False
            raise upstream.Refused(status, refusal, key, response.headers)
        self._head = [(name.lower(), value) for name, value in response.headers.raw if name.lower() in _PASSED_BACK]
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            last = await self._pass_on(upstream.events(response.aiter_bytes()))
        else:
            self._protocol.read(reading, upstream.parsed(last := await upstream.whole(response)))
        if reading.error:
            if self.has_begun:
                self._last = upstream.masked(last, key)
            status = protocols.status_of(reading.error)
            body = self._protocol.error(status, "")[1] | {"error": reading.error}
            raise upstream.Refused(status, to_json(body), key, {})
        if not (reading.has_ended or reading.may_end):
            raise upstream.MalformedAnswer("The provider's answer was not complete.")
        self._last = last
        return True

    async def _pass_on(self, arrivals: AsyncIterator[list[bytes]]) -> bytes:
        """Gives the event that ends the stream, unsent. No more is read until the reader has taken what came before."""
        reading = self._reading
        async for events in arrivals:
            ready: list[bytes] = []
            last: bytes | None = None
            try:
                for event in events:
                    told: Row = {}
                    if (data := upstream.data_of(event)) == b"[DONE]":
                        reading.has_ended = True
                    elif data:
                        self._protocol.read_event(reading, told := upstream.parsed(data))
                    if reading.has_ended or reading.error:
                        last = event
                        break
                    if self._added and told.get("usage") and not told.get("choices"):
                        continue
                    reading.events += bool(data)
                    if reading.events:  # a comment that comes first would end all hope of failover
                        ready.append(event)
            finally:
                await self._pass(b"".join(ready))
            if last is not None:
                self._is_calling = False
                with suppress(TimeoutError, httpx2.HTTPError):  # a connection is kept only if it is read to its end
                    async with asyncio.timeout(_DRAIN_SECONDS):
                        await anext(arrivals, None)
                return last
        return b""

    async def _pass(self, events: bytes) -> None:
        if events and not self.has_begun:
            self.has_begun = True
            await self._begin(200, (b"x-accel-buffering", b"no"))
        if events:
            await self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def _begin(self, status: int, header: tuple[bytes, bytes]) -> None:
        headers = [*self._head, header, (b"runlane-receipt", self._receipt.encode())]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    def _report(self, model: Model) -> None:
        """Counts that contradict each other are not reported, and so the call is charged an estimate."""
        if not self._reading.has_use:
            return
        counts = self._protocol.counts(usage := self._reading.usage)
        cost = usage.get("cost") if model.provider == "openrouter" else self._cost_with_fees(model, counts)
        for report in (counts | {"cost": cost}, {name: counts[name] for name in ("input_tokens", "output_tokens")}):
            with suppress(BadReport):
                model.used(**report)
                return

    def _cost_with_fees(self, model: Model, counts: Row) -> Decimal | None:
        """The caller chooses the tier and the provider's tools, so a model's price cannot allow for them."""
        reading, trial = self._reading, Model(model.id, spec_of(model), "")
        with suppress(BadReport):
            if reading.tier or reading.searches:
                trial.used(**counts)
        if (use := reported(trial)) is None or use.cost is None:
            return None
        return prices.with_fees(spec_of(model), model.name, use.cost, (*reading.tier.items(),), reading.searches)

    def _broken_off(self, error: Exception) -> bytes:
        if error not in self._errors and not isinstance(error, TimeoutError):  # the receipt tells of those
            log.warning("The stream of receipt %s was broken off by %r.", self._receipt, error)
        said = f" {error}" if isinstance(error, upstream.MalformedAnswer) else ""
        message = f"The answer was broken off.{said} See receipt {self._receipt}."
        event = self._protocol.error_event(self._reading, message)
        return b"event: error\n" * ("type" in event) + b"data: " + to_json(event) + b"\n\n"

    def _callers_fault(self, error: Exception) -> upstream.Refused | None:
        """If every model refused the request itself, the caller gets the last one's own words, which it may act on."""
        if not isinstance(error, failures.NoModelLeft) or error.is_overload:
            return None
        statuses = (*_CALLERS_FAULTS, 404) if self._stored else _CALLERS_FAULTS  # what was stored may be gone
        refusals = [it for it in self._errors if isinstance(it, upstream.Refused) and it.status_code in statuses]
        is_callers = refusals == self._errors and not any(failures.diagnose(it, 0, None).cooldown for it in refusals)
        return refusals[-1] if refusals and is_callers else None

    def _refusal(self, error: Exception) -> Exception:
        headers = {"runlane-receipt": self._receipt} if self._receipt else {}
        if isinstance(error, failures.NoModelLeft):
            headers |= {"retry-after": str(math.ceil(error.retry_after))} if error.retry_after else {}
            is_limited = error.retry_after or any(failures.http_status(it) == 429 for it in self._errors)
            return Refusal(502 if not error.is_overload else 429 if is_limited else 503, str(error), headers)
        if isinstance(error, BudgetExceeded):
            return Refusal(402, str(error), headers | {"x-should-retry": "false"})
        return Refusal(400, str(error), headers) if isinstance(error, InvalidInput) else error


def route_for(key: access.Scope, model: object) -> str:
    """A run's token has one route, which takes every name, since a coding agent chooses some names by itself."""
    routes = list(key.routes or ())
    if key.task_id:
        return routes[0]
    if (route := checks.name(model, "model")) not in routes:
        raise NotFound(f"This key has no route {route!r:.80}. As the model, name one of: {', '.join(routes)}.")
    return route


def _object(body: bytes) -> Row:
    try:
        value = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInput(f"The body is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InvalidInput("The body must be a JSON object.")
    return value


def _plus(paid: tuple[int, Decimal], amounts: Row) -> tuple[int, Decimal]:
    return paid[0] + (amounts.get("tokens") or 0), paid[1] + Decimal(amounts.get("cost") or 0)


def _no_thread(_: object) -> None:
    raise AssertionError("the gateway's call is a coroutine")
