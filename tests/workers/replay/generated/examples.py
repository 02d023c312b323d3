"""Handlers that are always tried: ordinary code that is easy to replay wrongly."""

from tests.workers.replay.generated.handlers import Call, Child, Each, Fork, Handler, If, Nested, Stamped, Try, Wait

_PAY, _SHIP = Call("effect", "pay"), Call("effect", "ship")
_SLOW = Call(name="slow", takes=0.03)

EXAMPLES = {
    "a loop pays what is unpaid": Handler([Each([Call("effect", key="before")], "others")]),
    "a loop pays through a closure": Handler([Each([Call("effect", form="closure")], "others")], reports=False),
    "a loop pays through a method": Handler([Each([Call("effect", form="method")], "others")], reports=False),
    "a loop of steps over a set": Handler([Each([Call(form="partial", key="inside")], "reordered")], reports=False),
    "a loop of children": Handler([Each([Child(joined=False)], "others")], reports=False),
    "a release after a flaky step": Handler([Try([Call(fault="once")], finish=[Call(name="release")])]),
    "steps that each fail once": Handler([Call(name=name, fault="once") for name in "abcde"], reports=False),
    "a nap beside a wait": Handler([Fork("race", [[Wait("long nap"), Call()], [Wait("never")]])]),
    "a timeout over a wait": Handler([Fork("long timeout", [[Wait("never")]])]),
    "wait_for over a wait": Handler([Fork("wait_for", [[Wait("never")]])]),
    "a race": Handler([Fork("full race", [[_SLOW], [Call()]])]),
    "results as they complete": Handler([Fork("as_completed", [[_SLOW], [Call()]])]),
    "branches that share names": Handler([Each([Call(name="fetch"), Call(name="store", of="results")], way="gather")]),
    "branches that are alike": Handler([Each([Call(of="same")], way="task_group")]),
    "branches behind a semaphore": Handler([Each([Call(), Wait()], way="semaphore")]),
    "a deploy renames an effect": Handler([If("outside", [_SHIP], [_PAY]), Wait()], reports=False),
    "a deploy adds an effect above": Handler([If("outside", [_SHIP], []), _PAY, Wait()], reports=False),
    "a patch adds an effect above": Handler([If("patched", [_SHIP], []), _PAY, Wait()]),
    "keys that are taken in another order": Handler([Each([Call(key="before", takes=0.004)], "reordered", "gather")]),
    "a timeout that may just win": Handler([Fork("short timeout", [[Fork("as_completed", [[_PAY], [_SHIP]])]])]),
    "a step is given the time": Handler([Nested([Stamped(), Call("effect", of="uuid")]), Wait("approval", "now")]),
}
