"""Runs handlers to their end once for each crash point, as tasks of one ledger, and plays the people outside."""

import warnings
from unittest.mock import patch

from runlane import App, NewTask, Retry
from runlane.testing import Sandbox
from runlane.workers import worker
from runlane.workers.attempt import Attempt
from runlane.workers.replay import watcher
from tests.workers.replay.generated.crashes import Fate, Mortal
from tests.workers.replay.generated.promises import broken_promises
from tests.workers.replay.generated.runs import Durable
from tests.workers.replay.generated.together import HOUR
from tests.workers.replay.generated.world import Request, Stop

_MOST_ROUNDS = 60

app = App()
_fates = {}


@app.task(retry=Retry(attempts=3, delay=60), timeout=60)
async def generated(ctx):
    fate = _fates[ctx.task_id]
    run = Durable(ctx, fate.world)
    fate.world.last_seen = run.seen
    return await fate.handler(run)


@app.task
async def child(ctx, parent: str, value: str):
    return _fates[parent].world.answer(Request("child", "child", value), ctx.task_id)


def _attempt(claim, *rest):
    return Mortal(_fates[claim.task_id], claim, *rest) if claim.task_id in _fates else Attempt(claim, *rest)


def check(handlers):
    # No generated branch is busy outside a step except on a semaphore, so a longer grace would only be waited out.
    short_grace = patch.object(watcher, "GRACE_SECONDS", 0.1)
    with Sandbox(app, replay=False) as box, patch.object(worker, "Attempt", _attempt), patch.dict(_fates), short_grace:
        whole = _run(box, [Fate(handler, {}) for handler in handlers])
        crashed = _run(box, [Fate(it.handler, crashes) for it in whole for crashes in it.handler.crashes(it.writes)])
    found = {}
    for fate in sorted(whole + crashed, key=lambda it: len(repr(it.handler))):
        for promise, details in broken_promises(fate.handler, fate.task, fate.world):
            found.setdefault(f"{fate.handler} breaks {promise!r}", f"with crashes {fate.crashes}: {details}")
    assert not found, "\n".join(map(" ".join, found.items()))


def _run(box, fates):
    client = box.client
    unfinished = dict(zip(client.enqueue_many([NewTask(generated) for _ in fates]), fates, strict=True))
    _fates.update(unfinished)
    for _ in range(_MOST_ROUNDS):
        box.drain()
        for id, fate in list(unfinished.items()):
            task = fate.task = client.get(id)
            if task.state.final:
                del unfinished[id]
            elif task.state == "needs_review":
                _review(client, task, fate.world)
            elif fate.handler.takes_signals:
                client.signal(id, "signal", fate.world.answer(Request("signal", "signal")))
        if not unfinished:
            break
        for asked in client.approvals():
            _fates[asked.task_id].world.answer(Request("approval", "approval", asked.details), asked.id)
            client.approve(asked.id, by="ada")
        box.advance(HOUR)
    for id in unfinished:  # or they would ask for approvals among the next tasks
        client.cancel(id)
    return fates


def _review(client, task, world):
    doubts = [step for step in client.timeline(task.id).steps if step.status == "unknown" and step.kind != "stop"]
    for step in doubts:
        receipt = world.intents[step.name, step.occurrence].receipt
        with warnings.catch_warnings(action="ignore"):  # that the dead worker might still be making the call
            client.review(
                task.id, happened=bool(receipt), result=receipt, by="ada", effect=f"{step.name}#{step.occurrence}"
            )
    if not doubts:
        world.stops.append(Stop(task.error, world.has_changed, set(world.receipts)))
        client.review(task.id, same=False, by="ada")
