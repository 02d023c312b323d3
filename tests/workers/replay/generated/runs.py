"""The two ways to run a handler: on the real context, noting what it sees, and plainly, with nothing stored.

Many plain runs are possible, so the plain one takes its choices from what the last durable attempt saw: who won each
race, where a cancellation landed, what the clock and the world said. It accepts only answers that the world gave to
that very request, each once.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from itertools import product

from runlane import Permanent
from tests.workers.replay.generated.world import FAILURES, Making, making

_ECHOES = ("stamped", "join", "sleep", "nap", "long nap")
_CUT = object()


class Durable:
    def __init__(self, ctx, world, within=()):
        self.ctx, self.world, self.within = ctx, world, within
        self.seen = {}

    def see(self, place, read):
        self.seen[place] = read()
        return self.seen[place]

    async def fork(self, place, way, branches):
        self.seen[place] = await way(branches)
        return self.seen[place]

    async def call(self, place, node, request, make):
        making.set(Making(self, (*self.within, *place), node))
        self.seen[place] = _CUT
        try:
            self.seen[place] = await make(self.ctx)
        except Exception as error:
            self.seen[place] = error
            if not isinstance(error, FAILURES):
                self.world.surprises.append(repr(error))
            raise
        return self.seen[place]

    async def nest(self, call, request):
        inner, receipt = Durable(self.ctx, self.world, (*call.place, request)), None
        try:
            await call.node.inside(inner, request)
            receipt = self.world.answer(request)
        except FAILURES as error:
            receipt = str(error)
            raise
        finally:
            self.world.executions.append((request, inner.seen, receipt))
        return receipt


class Plain:
    def __init__(self, world, seen, past=frozenset()):
        self.world, self.seen = world, seen
        self.past = past
        """The receipts of all that the running branch has waited for."""
        self.sequence = []
        """Pairs of receipts, of which a plain run gets the first before it asks for the second."""
        self.answers = []
        """The receipts that calls ended with."""
        self.cut = Counter()
        """The requests of the calls that the handler cancelled. Each may or may not have been performed."""
        self.faults = []

    def see(self, place, _read=None):
        if self.seen.get(place, _CUT) is _CUT:
            raise asyncio.CancelledError
        return self.seen[place]

    async def fork(self, place, _way, branches):
        before = after = self.past
        for branch in branches:
            self.past = before
            with suppress(Permanent, asyncio.CancelledError):
                await branch()
            after |= self.past
        self.past = after
        return self.see(place)

    async def call(self, place, node, request, _make):
        if self.seen.get(place) is _CUT:
            self.cut[request] += 1
            for seen in (seen for it, seen, _ in self.world.executions if it == request):
                inner = await self._inside(node, request, seen)
                self.cut += inner.cut + Counter(map(self.world.receipts.get, inner.answers))
        answer = self.see(place)
        text, fails = str(answer), request.fault in ("always", "permanent")
        if request.kind == "nested":
            insides = [seen for it, seen, receipt in self.world.executions if (it, receipt) == (request, text)]
            is_right = bool(insides)
            if insides:
                inner = await self._inside(node, request, insides[-1])
                self.answers += inner.answers
                self.cut += inner.cut
                self.faults += inner.faults
                self.sequence += inner.sequence
                self.past = inner.past
            fails = self.world.receipts.get(text) != request
        elif request.kind in _ECHOES:
            is_right = answer == request.value
        else:
            is_right = self.world.receipts.get(text) == request
            self.answers.append(text)
            if text in self.world.moments:
                self.sequence += product(self.past, [text])
                self.past |= {text}
        if not is_right or fails != isinstance(answer, Exception):
            self.faults.append(f"{request} got {answer!r}, the answer to {self.world.receipts.get(text)}")
        if isinstance(answer, Exception):
            raise Permanent(text)
        return answer

    async def _inside(self, node, request, seen):
        inner = Plain(self.world, seen, self.past)
        with suppress(Permanent, asyncio.CancelledError):
            await node.inside(inner, request)
        return inner
