"""Keeps a later turn, or a step that takes another's place, from silently making an effect again."""

import asyncio
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from runlane.goals import queries as ledger
from runlane.goals.fresh import FreshIds, Mask
from runlane.goals.id_makers import makes_ids
from runlane.ledger.ops import Row
from runlane.schemas.options import CallOptions
from runlane.schemas.runs import Details, Stored
from runlane.schemas.values import to_json
from runlane.workers.journal import Journal
from runlane.workers.replay import stops
from runlane.workers.replay.operations import Operation
from runlane.workers.waits import digest_of

_TOOL = "__runlane_tool__"
_IDS = "fresh ids"
_LONGEST_PAUSE = 2.0
_ALREADY_MADE = (
    "Turn {} of this goal made this very call, so it was not made again. Its result then is below. "
    "Call it again only if it must happen twice: a person will be asked."
)


def name_tool(function: Callable[..., object], name: str) -> None:
    """Says that an effect's function is the tool of that name, whose caller is a model and can be told of a repeat."""
    setattr(function, _TOOL, name)


async def recall(journal: Journal, operation: Operation, work: partial[Any], options: CallOptions) -> Stored | None:
    if operation.given is None or operation.outwards()[-1].key[0] == "undo":  # what is made anew is undone anew
        return None
    tool, (_, step, occurrence) = getattr(work.func, _TOOL, None), operation.key
    name, digest = tool or step.removeprefix(operation.parent.path if operation.parent else ""), operation.given.digest
    effect = {"task_id": journal.claim.task_id, "key": operation.call["key"], "step": step, "occurrence": occurrence}
    named, mask = await _likeness(journal, work, bool(tool)) if options.identity is None else (digest, None)
    digest, named = (digest_of([journal.claim.goal_id, name, it])[:32] for it in (digest, named))
    named, times = f"~{named}" if mask and mask.has_ids else named, mask.times if mask else []
    effect |= {"name": name, "digest": digest, "named_digest": named, "times": times, "is_tool": bool(tool)}
    run = ledger.run_access(journal.claim)
    claim = partial(run.call, "claim_goal_effect", effect=to_json(effect), journal_digest=operation.digest or "")

    pause = 0.02
    while (earlier := await journal.ask(claim)) and earlier["outcome"] == "under way":
        await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
        await journal.replay(operation)  # it may be another branch's, which has since fallen in doubt
    if not earlier:
        return None
    if not earlier["stands_for"]:
        await journal.stop(operation, stops.repeat(operation, _question(name, earlier)))

    value, types = earlier["value"], earlier["types"]
    value = value and await journal.ask(partial(journal.runtime.payloads.fetch, value))
    call: Details = {"recalled": earlier["task_id"]}
    if tool:
        told = {"already_made": _ALREADY_MADE.format(earlier["turn"]), "result": json.loads(value or "null")}
        value, types = to_json(told), None
    elif earlier["reviewed"]:
        call["reviewed"] = 0
    return Stored(0, "done", value, None, types, True, operation.digest, None, None, call, False, None, None)


async def _likeness(journal: Journal, work: partial[Any], is_tool: bool) -> tuple[str, Mask]:
    """A digest that leaves out what is fresh, with the mask that has noted that.

    It is the same whether an argument is given by position or by keyword, as other code, or a model, may give it.
    """
    claim, arguments = journal.claim, journal.arguments
    if (ids := journal.extras.get(_IDS)) is None:
        stored = await journal.ask(partial(ledger.fresh_ids, claim.task_id))
        ids = journal.extras[_IDS] = FreshIds()
        ids.add({*stored, str(claim.goal_id)})  # which is its first turn's, and has to count alike in all
    ids.add(arguments.drawn | arguments.keys)
    mask = Mask(ids, arguments.keys, makes_ids=makes_ids(journal.handler.function, work.func))
    if is_tool:
        work = partial(dict, **work.keywords)
    else:
        with suppress(TypeError, ValueError):
            work = partial(work.func, **inspect.signature(work.func).bind(*work.args, **work.keywords).arguments)
    return arguments.masked(work, mask), mask


def _question(name: str, earlier: Row) -> str:
    how, lists = "with these arguments", "`once` or `repeatable`"
    if earlier["but_for_fresh"]:
        how, lists = "with these arguments, but for a new id or the time", "`repeatable`"
    elif earlier["by_name"]:
        how, lists = "under a release that kept no arguments", "`repeatable`"
    made = f"In turn {earlier['turn']}, task {earlier['task_id']} made the effect {name!r} {how}"
    if earlier["outcome"] == "in doubt":
        return f"{made}, and whether that stands is not known. Settle that task first, and then retry this one."
    return f"{made}. To be asked no more, list it under the goal's {lists}, and retry this task."
