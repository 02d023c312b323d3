"""A task's run, its effects of unknown outcome, and its end."""

from collections.abc import Iterator

from runlane.ledger.ops import Row
from runlane.platform.why.cause import Cause, seconds_to, sentence, unswept, when
from runlane.platform.words import counted
from runlane.schemas.shell import command


def ending(facts: Row) -> Iterator[Cause]:
    if not facts["ended_at"]:
        return
    state, at = facts["state"], when(facts, facts["ended_at"])
    told = {
        "succeeded": f"It succeeded at {at}, in attempt {facts['attempt']}.",
        "failed": f"It failed at {at}, with an error that is not retried.",
        "dead_letter": f"It ran out of attempts at {at}, after {counted(facts['failures'], 'failure')}.",
        "cancelled": f"It was cancelled at {at}.",
        "expired": f"It expired at {at}.",
    }[state]
    if facts["error"] not in (None, "It was cancelled."):
        told += f" {sentence(facts['error'])}"
    can_retry = state != "succeeded" and not facts["unknown_effects"] and not facts["worker"]
    can_retry = can_retry and not (facts["goal"] and facts["goal"]["moved_on"])
    yield Cause(state, told, [command("tasks retry", facts["id"])] if can_retry else [])


def review(facts: Row) -> Iterator[Cause]:
    if facts["state"] not in ("needs_review", "cancelled") or facts["worker"]:
        return
    for effect in facts["unknown_effects"]:
        which = {"effect": effect} if len(facts["unknown_effects"]) > 1 else {}
        start = command("tasks review", facts["id"], **which)
        goal = "it can be retried" if facts["ended_at"] else "it goes on"
        yield Cause(
            "review",
            f"Its effect {effect.removesuffix('#1')!r} may or may not have happened. "
            f"A person must look at the outside system and say which, before {goal}.",
            [f"{start} --happened", f"{start} --not-happened"],
        )


def lease(facts: Row) -> Iterator[Cause]:
    if not (worker := facts["worker"]):
        return
    if seconds_to(facts, facts["lease_until"]) <= 0:
        lapsed = unswept(facts, facts["lease_until"], f"Worker {worker} went silent. Its lease ran out")
        yield lapsed._replace(cause="lease_lapsed")
    elif facts["state"] == "cancelled":
        yield Cause("stopping", f"Its run on worker {worker} has yet to stop. Until then it keeps its session.")
    else:
        yield Cause(
            "running",
            f"Attempt {facts['attempt']} has been running on worker {worker} since {when(facts, facts['started_at'])}. "
            f"Its time is up at {when(facts, facts['timeout_at'])}.",
        )


def alone(facts: Row) -> Iterator[Cause]:
    if facts["solo"] and facts["state"] in ("queued", "running", "retrying"):
        text = f"It has lost {counted(facts['losses'], 'worker')} in mid-run and may be the cause, so it runs alone"
        yield Cause("alone", f"{text}: in a process of its own, or in a worker that has nothing else to run.")
