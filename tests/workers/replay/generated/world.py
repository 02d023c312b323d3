"""The outside of one task: what it can read, and all that was done to it."""

import asyncio
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from runlane import NotPerformed, Permanent

FAILURES = (Permanent, NotPerformed, ConnectionError)


class Request(NamedTuple):
    """All that tells one call from another."""

    kind: str
    name: str
    value: str = ""
    fault: str | None = None

    @property
    def is_act(self):
        return self.kind in ("effect", "child") and self.fault != "always"


class Stop(NamedTuple):
    message: str
    has_changed: bool
    receipts: set


@dataclass
class Making:
    """A call under way. Its function finds this in `making`, since an argument would count in the call's identity."""

    run: Any
    place: tuple
    node: Any
    receipt: str | None = None


making: ContextVar[Making] = ContextVar("making")


class World:
    def __init__(self):
        self.version = 0
        """Of the data and of the code. It changes when the worker dies."""
        self.versions_read = set()
        self.dead_attempts = set()
        self.receipts = {}
        """The request behind each answer that a handler may be given. No two answers are alike."""
        self.moments = {}
        """By receipt, of steps and effects: how many came before it, and the world's version then."""
        self.keys = {}
        """By receipt."""
        self.senders = defaultdict(set)
        """By request, the places in the handler that sent it with a key."""
        self.executions = []
        """Of nested steps: the request, what the run saw inside, and its receipt."""
        self.intents = {}
        self.stops = []
        self.surprises = []
        self.last_seen = {}
        self._tried = set()

    @property
    def has_changed(self):
        return len(self.versions_read) > 1

    @property
    def before_stop(self):
        return self.stops[-1].receipts if self.stops else set()

    def read(self):
        self.versions_read.add(self.version)
        return self.version

    def answer(self, request, receipt=None):
        receipt = receipt or f"r{len(self.receipts)}"
        self.receipts[receipt] = request
        return receipt

    def perform(self, request, key, call):
        if call.run.ctx.attempt in self.dead_attempts:
            raise asyncio.CancelledError
        refusal = NotPerformed if request.kind == "effect" else ConnectionError
        if request.fault == "once" and request not in self._tried:
            self._tried.add(request)
            self._note_key(self.answer(request._replace(kind="refusal")), request, key, call)
            raise refusal("Try again.")
        self._note_key(receipt := self.answer(request), request, key, call)
        self.moments[receipt] = len(self.moments), self.version
        if request.fault in ("always", "permanent"):
            raise (refusal if request.fault == "always" else Permanent)(receipt)
        call.receipt = receipt
        if request.fault == "no reply":
            raise ConnectionError("The reply was lost.")
        return receipt

    def _note_key(self, receipt, request, key, call):
        if key:
            self.keys[receipt] = key, request
            self.senders[request].add(call.place)


async def send(request, key=None):
    call = making.get()
    if call.node.key == "inside":
        key = call.run.ctx.idempotency_key(request.name)
    await asyncio.sleep(call.node.takes / 2)
    receipt = call.run.world.perform(request, key, call)
    await asyncio.sleep(call.node.takes / 2)
    return receipt


@dataclass
class Parcel:
    request: Request

    async def send(self, key):
        return await send(self.request, key)
