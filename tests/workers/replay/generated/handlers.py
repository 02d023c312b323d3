"""The statements that generated handlers are made of. Each is ordinary asyncio code on the public context.

All that a statement learns goes through its `Run`, so the same statement serves the durable run and the plain one.
"""

import asyncio
import random
import time
import zlib
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import product

from tests.workers.replay.generated import together
from tests.workers.replay.generated.world import FAILURES, Parcel, Request, making, send


class Node:
    def __init_subclass__(cls):
        dataclass(frozen=True, repr=False)(cls)

    def __repr__(self):
        given = (it.name for it in fields(self) if getattr(self, it.name) != it.default)
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"


@dataclass
class Scope:
    run: object
    out: list
    """What the branch has learnt so far."""
    place: tuple = ()
    item: str = ""

    def at(self, step, **changes):
        return replace(self, place=(*self.place, step), **changes)

    async def do(self, block):
        for number, node in enumerate(block):
            await node(self.at(number))

    def version(self):
        return self.run.see(self.at("version").place, self.run.world.read)

    def value(self, source):
        if source in ("uuid", "now"):
            return self.run.see(self.at(source).place, lambda: str(getattr(self.run.ctx, source)()))
        if source == "outside":
            return f"v{self.version()}"
        return {"same": "", "item": self.item, "results": f"{zlib.crc32(repr(self.out).encode()):x}"}[source]

    async def call(self, node, request, make):
        self.out.append(await self.run.call(self.place, node, request, make))


class Call(Node):
    kind: str = "step"
    name: str = "a"
    of: str = "item"
    form: str = "arguments"
    key: str | None = None
    fault: str | None = None
    takes: float = 0

    async def __call__(self, scope):
        request = Request(self.kind, f"{self.kind} {self.name}", scope.value(self.of), self.fault)

        def make(ctx):
            key = ctx.idempotency_key(request.name) if self.key == "before" else None

            async def closure():
                return await send(request, key)

            forms = {
                "arguments": (send, request, key),
                "partial": (partial(send, request, key),),
                "closure": (closure,),
                "method": (Parcel(request).send, key),
            }
            return getattr(ctx, self.kind)(request.name, *forms[self.form])

        await scope.call(self, request, make)


class Stamped(Node):
    """A step whose argument is new in every attempt, and whose result is not."""

    async def __call__(self, scope):
        request = Request("stamped", "stamped", scope.item)
        await scope.call(self, request, lambda ctx: ctx.step("stamped", _echo, scope.item, time.time()))


async def _echo(item, _at):
    return item


class Nested(Node):
    body: list
    of: str = "item"

    async def __call__(self, scope):
        name = f"nested {zlib.crc32(repr(self.body).encode()):x}"  # to a replay, another body would be a mere edit
        request = Request("nested", name, scope.value(self.of))
        await scope.call(self, request, lambda ctx: ctx.step(name, _inside, request))

    async def inside(self, run, request):
        await Scope(run, [], item=request.value).do(self.body)


async def _inside(request):
    return await (call := making.get()).run.nest(call, request)


class Child(Node):
    of: str = "item"
    joined: bool = True

    async def __call__(self, scope):
        value = scope.value(self.of)

        async def spawn(ctx):
            return (await ctx.spawn("child", {"parent": ctx.task_id, "value": value})).id

        async def join(ctx):
            return (await ctx.join([scope.out[-1]]))[0]

        await scope.call(self, Request("child", "child", value), spawn)
        if self.joined:
            await scope.at("join").call(self, Request("join", "join", scope.out[-1]), join)


class Wait(Node):
    on: str = "sleep"
    of: str = "item"

    async def __call__(self, scope):
        value = scope.value(self.of) if self.on == "approval" else ""

        async def wait(ctx):
            match self.on:
                case "approval":
                    return (await ctx.approval("approval", value)).id
                case "signal" | "never":
                    return await ctx.wait_for(self.on)
                case "sleep":
                    await ctx.sleep(60 + random.random())
                case "nap":
                    await asyncio.sleep(0.01)
                case "long nap":
                    await asyncio.sleep(0.5)  # longer than the grace, so beside a wait it is stored
            return ""

        await scope.call(self, Request(self.on, self.on, value), wait)


class If(Node):
    """`outside` is data that is read outside any step, or else a deploy: a replay cannot tell which."""

    on: str
    then: list
    otherwise: list

    async def __call__(self, scope):
        if self.on == "results":
            holds = int(scope.value("results"), 16) % 2
        elif self.on == "outside":
            holds = scope.version()
        else:
            holds = scope.run.see(scope.place, lambda: scope.run.world.version and scope.run.ctx.patched("change"))
        await scope.at(bool(holds)).do(self.then if holds else self.otherwise)


class Try(Node):
    body: list
    handle: list | None = None
    finish: list | None = None

    async def __call__(self, scope):
        try:
            await scope.at("try").do(self.body)
        except FAILURES as error:
            if self.handle is None:
                raise
            scope.out.append(str(error))
            await scope.at("except").do(self.handle)
        finally:
            await scope.at("finally").do(self.finish or [])


class Fork(Node):
    way: str
    branches: list
    stuck: bool = False
    """One more branch waits for a signal that never comes."""

    async def __call__(self, scope):
        blocks = [*self.branches, [Wait("never")]] if self.stuck else self.branches
        await _fork(scope, self.way, [(scope.at(n, out=[*scope.out]), block) for n, block in enumerate(blocks)])


class Each(Node):
    body: list
    items: str = "fixed"
    way: str | None = None

    async def __call__(self, scope):
        later = {"fixed": "AB", "reordered": "BA", "others": "BC"}[self.items]
        items = later if self.items == "fixed" or scope.version() else "AB"
        if self.way:
            await _fork(scope, self.way, [(scope.at(it, item=it, out=[*scope.out]), self.body) for it in items])
        else:
            for it in items:
                await scope.at(it, item=it).do(self.body)


async def _fork(scope, way, branches):
    ends = {}

    async def branch(number, inner, block):
        try:
            await inner.do(block)
            ends[number] = inner.out[len(scope.out) :]
        except Exception as error:
            ends[number] = error
            raise

    works = [partial(branch, number, *it) for number, it in enumerate(branches)]
    counted = await scope.run.fork(scope.place, together.WAYS[way], works)
    assert way not in together.WAIT_FOR_ALL or len(counted) == len(works), f"not a plain run: {way} gave up"
    assert ends.keys() >= set(counted), f"not a plain run: {way} went on without a branch"
    for number in counted:
        if isinstance(ends[number], Exception):
            raise ends[number]
    scope.out.append([[number, ends[number]] for number in counted])


class Handler(Node):
    body: list
    reports: bool = True
    """It ends with an effect on all that it has learnt, so any difference in a replay has a consequence."""
    dies_again: int | None = None
    """So many writes after the first crash."""

    @property
    def takes_signals(self):
        return "'signal'" in repr(self)

    def crashes(self, writes):
        for write, commits in product(range(1, writes + 1), (False, True)):
            yield {write: commits} | ({write + self.dies_again: not commits} if self.dies_again else {})

    async def __call__(self, run):
        ending = [Call("effect", "report", "results")] if self.reports else []
        await (scope := Scope(run, [])).do([Try(self.body, handle=[]), *ending])
        return scope.out
