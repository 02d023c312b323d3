"""What must hold of a task that has run, however it crashed."""

import asyncio
from collections import Counter, defaultdict

from tests.workers.replay.generated.runs import Plain


def broken_promises(handler, task, world):
    for message, has_changed, _ in world.stops:
        if not has_changed:
            yield "it stops only if something has changed", message
    for surprise in world.surprises:
        yield "calls end as they would plainly", surprise
    yield from _keys(world)
    if not task.state.final:
        yield "it never hangs", f"it is {task.state}: {task.error}"
    elif task.state != "succeeded":
        yield "it succeeds", f"it is {task.state}: {task.error}"
    else:
        yield from _as_a_plain_run(handler, task, world)


def _as_a_plain_run(handler, task, world):
    plain = Plain(world, world.last_seen)
    if (result := asyncio.run(handler(plain))) != task.result:
        yield "its result is a plain run's", f"{task.result} is not {result}"
    for fault in plain.faults:
        yield "each call gets its own answer", fault
    for receipt, count in Counter(plain.answers).items():
        if count > 1:
            yield "each call gets its own answer", f"{count} calls of {world.receipts.get(receipt)} share one"
    keys = [world.keys[it][0] for it in set(plain.answers) if it in world.keys]
    if len(set(keys)) < len(keys):
        yield "no key goes out with two calls", "calls that are alike share one"
    yield from _sequence(world, plain.sequence)
    yield from _in_time(world, plain)
    # A reviewer who says to go on has accepted what was done until then.
    accounted = {*plain.answers, *world.before_stop}
    others = Counter(it for receipt, it in world.receipts.items() if it.is_act and receipt not in accounted)
    for request in others - plain.cut:
        is_repeat = request in plain.cut or request in map(world.receipts.get, plain.answers)
        yield "no effect happens twice" if is_repeat else "its effects are a plain run's", request


def _in_time(world, plain):
    """A run that has left an effect behind must not make one on its new path, and only then stop."""
    receipts = world.stops[0].receipts if world.stops else ()
    effects = [it for it in receipts if it in world.moments and world.receipts[it].is_act]
    left = Counter(world.receipts[it] for it in effects if world.moments[it][1] == 0 and it not in plain.answers)
    if left - plain.cut:
        yield from (("it stops before it acts", world.receipts[it]) for it in effects if world.moments[it][1])


def _sequence(world, pairs):
    """After a change, a step may run late, a loop may meet its effects in another order, and a reviewer may agree."""
    for first, second in pairs:
        (first_at, version), (second_at, other_version) = world.moments[first], world.moments[second]
        are_acts = world.receipts[first].is_act and world.receipts[second].is_act
        is_excused = world.has_changed and (not are_acts or version == other_version or second in world.before_stop)
        if first_at > second_at and not is_excused:
            yield "things happen in a plain run's order", f"{world.receipts[second]} before {world.receipts[first]}"


def _keys(world):
    requests, keys = defaultdict(set), defaultdict(set)
    for key, request in world.keys.values():
        requests[key].add(request)
        keys[request].add(key)
    for sent in requests.values():
        if len(sent) > 1:
            yield "no key goes out with two calls", sent
    for request, its in keys.items():
        if len(its) > len(world.senders[request]) and not world.stops:
            yield "a repeated call keeps its key", request
