"""Consults the seams: before a task starts, before each effect, and before a result is settled.

A seam that is off or in shadow stores nothing. What an enforced one found is stored, and binds later attempts even if
the point is switched off meanwhile. The exceptions are a refusal and a result's pass, which end the run: their
outcomes are written by its settle, and a retry by hand asks afresh.
"""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, cast

from runlane.decisions import durable as deciding
from runlane.decisions.durable import Carrier, Decided, claimed_revision
from runlane.decisions.judge import Judgement
from runlane.decisions.models import Source, Status
from runlane.decisions.seams import SEAMS, Moment, Seam
from runlane.decisions.service import Decisions
from runlane.schemas import values
from runlane.schemas.errors import InvalidInput, Permanent
from runlane.schemas.redaction import redact
from runlane.schemas.runs import Outcome
from runlane.workers import waits
from runlane.workers.journal import Journal
from runlane.workers.middleware import FeatureMiddleware, Proceed, Refused, RunCall, StepCall
from runlane.workers.replay.operations import Operation

Subject = Callable[[], dict[str, Any]]

SEAM = "seam"  # the kind of entry that holds what a seam found
_MET = "decisions.met_seams"
_OWN_TASKS = "runlane."


class SeamChecks(FeatureMiddleware):
    def applies(self, journal: Journal) -> bool:
        decisions = journal.runtime.service(Decisions)
        return bool(decisions.on) or claimed_revision(journal.claim) > decisions.revision or _has_met_seams(journal)

    async def run(self, call: RunCall, proceed: Proceed) -> None:
        journal, claim = call.journal, call.journal.claim
        if claimed_revision(claim) > journal.runtime.service(Decisions).revision:
            await deciding.current(journal)
        if claimed_revision(claim) and not claim.ending and (seams := at("start", journal)):
            await before_start(journal, seams, call.args_json, _for_settle(call))
        await proceed()

    async def effect(self, call: StepCall, proceed: Proceed) -> None:
        """Turns what a seam does not allow into an approval of exactly these arguments."""
        journal = call.journal
        if seams := at("effect", journal):
            action = _action(call.name, call.args, call.kwargs)
            for seam in seams:
                operation, finding = await _finding_on(journal, seam, call.operation, action)
                with journal.working(operation):
                    if finding and not await _is_let_through(journal, operation, seam, finding):
                        held = f"The seam {seam.point!r} held the effect {call.name!r}"
                        raise Permanent(f"{held}, and it was not approved.")
        await proceed()

    async def result(self, call: RunCall, result: str, reopen: Callable[[], Awaitable[Journal]]) -> str:
        if seams := at("result", call.journal):
            return await before_settle(await reopen(), seams, call.args_json, result, _for_settle(call))
        return result


def _for_settle(call: RunCall) -> list[Decided]:
    """A list whose outcomes the attempt's settle writes. If the attempt is interrupted, none was applied."""
    decided: list[Decided] = []

    def amend(outcome: Outcome, was_interrupted: bool) -> None:
        for it in decided:
            void: Decided = {**it, "outcome": "not_applied", "flagged": False}
            cast(Carrier, outcome).setdefault("decided", []).append(void if was_interrupted else it)

    call.amendments.append(amend)
    return decided


def _has_met_seams(journal: Journal) -> bool:
    """What a seam found in an earlier attempt binds this one, even if its point is off by now."""
    if journal.stored and _MET not in journal.extras:
        journal.extras[_MET] = any(kind == SEAM for kind, _, _ in journal.stored)
    return bool(journal.extras.get(_MET))


def at(moment: Moment, journal: Journal) -> list[Seam]:
    """The seams that may have a say. Ask once for each occasion: one that shadow has no room for counts as dropped."""
    decisions, has_met = journal.runtime.service(Decisions), _has_met_seams(journal)
    seams = []
    for seam in SEAMS.values():
        if seam.at != moment or not (has_met or _is_on(journal, seam)):
            continue
        # A replay may not ask at all, so it has nothing to drop yet.
        if journal.stored or not decisions.decider.sheds(seam.point, deciding.scope_of(journal.claim)):
            seams.append(seam)
    return seams


def _is_on(journal: Journal, seam: Seam) -> bool:
    policy, task = journal.runtime.service(Decisions).on.get(seam.point), journal.claim.name
    if policy is None:
        return False
    return task in policy.tasks if policy.tasks else not task.startswith(_OWN_TASKS)


async def before_start(journal: Journal, seams: list[Seam], arguments: str, decided: list[Decided]) -> None:
    """Raises `Refused`, having added to `decided`. A task that has stored anything of its own has started."""
    if any(kind != SEAM and not name.startswith(f"{SEAM} ") for kind, name, _ in journal.stored):
        return
    for seam in seams:
        operation = journal.part(SEAM, seam.point)
        with journal.working(operation):
            finding = await _stored(journal, operation)
            if finding is None and (made := await _judge(journal, seam, arguments, dict)) is not None:
                if not made.value and made.action != "review":
                    await _leave_to_settle(journal, made, decided)
                    raise Refused(_why(seam, "this task", made))
                finding = await _store(journal, operation, seam, made, held=made.action == "review")
            if finding and not await _is_let_through(journal, operation, seam, finding):
                raise Refused(f"The seam {seam.point!r} held this task, and it was not approved.")


async def before_tool(
    journal: Journal, call: Operation, tool: str, arguments: dict[str, Any], insist: bool
) -> waits.Verdict | None:
    """As for an effect, but a person is asked once: if any seam holds the call, or else with `insist`."""
    action = _action(tool, (), arguments)
    findings = [await _finding_on(journal, seam, call, action) for seam in at("effect", journal)]
    held = [(operation, finding) for operation, finding in findings if finding and "details" in finding]
    if not (held or insist):
        return None
    details = {"tool": tool, "arguments": action["keywords"]}
    if held:
        details["held_by"] = [{name: it for name, it in f["details"].items() if name not in action} for _, f in held]
    asking = deciding.part_of(call, "approval", "approval")
    with journal.working(asking):
        request = waits.approval_request(tool, details, None, 1, journal.claim.created_by)
        verdict = await waits.approval(journal, asking, request, None)
    for operation, finding in held:
        await _conclude_review(journal, operation, Judgement.from_json(finding["judgement"]), verdict.approved)
    return verdict


def _action(name: str, arguments: Sequence[object], keywords: Mapping[str, object]) -> dict[str, Any]:
    shown = {keyword: _shown(value) for keyword, value in keywords.items()}
    return {"action": name, "arguments": list(map(_shown, arguments)), "keywords": shown}


async def _finding_on(journal: Journal, seam: Seam, effect: Operation, action: dict[str, Any]) -> tuple[Operation, Any]:
    operation = deciding.part_of(effect, SEAM, f"{seam.point} {waits.digest_of(action)[:32]}")
    with journal.working(operation):
        finding = await _stored(journal, operation)
        if finding is None and (made := await _judge(journal, seam, None, lambda: action)) is not None:
            held = not made.value or made.action == "review"
            finding = await _store(journal, operation, seam, made, held=held, shown=action)
    return operation, finding


async def before_settle(
    journal: Journal, seams: list[Seam], arguments: str, result: str, decided: list[Decided]
) -> str:
    """The result to settle with: the one that a person was shown, if any, whatever the replay has returned."""
    operations = {seam.point: journal.part(SEAM, seam.point) for seam in seams}
    findings = {point: await _stored(journal, operation) for point, operation in operations.items()}
    result = next((finding["result"] for finding in findings.values() if finding), result)

    def subject() -> dict[str, Any]:
        return {"result": json.loads(result)}

    for seam in seams:
        operation, finding = operations[seam.point], findings[seam.point]
        with journal.working(operation):
            if finding is None and (made := await _judge(journal, seam, arguments, subject)) is not None:
                if made.action == "review":
                    finding = await _store(journal, operation, seam, made, held=True, shown=subject(), result=result)
                else:
                    await _leave_to_settle(journal, made, decided)
                    if not made.value:
                        raise Refused(_why(seam, "the result", made))
            if finding and not await _is_let_through(journal, operation, seam, finding):
                raise Refused(f"The seam {seam.point!r} held the result, and it was not approved.")
    return result


async def _judge(journal: Journal, seam: Seam, arguments: str | None, subject: Subject) -> Judgement | None:
    """What an enforced seam makes of the task and `subject()`, or None if it is off or in shadow. Nothing is stored."""
    claim, decider = journal.claim, journal.runtime.service(Decisions).decider
    scope = deciding.scope_of(claim)
    if not _is_on(journal, seam) or decider.sheds(seam.point, scope):
        return None
    given = {} if arguments is None else {"args": json.loads(arguments)}
    state = {"task": claim.name, "tenant": claim.tenant, **given, **subject()}
    made = await decider.judge(seam.point, {seam.point: seam.question}, state, baseline=True, scope=scope)
    return None if made.status is Status.SKIPPED else made


async def _stored(journal: Journal, operation: Operation) -> Any:
    stored = await journal.replay(operation)
    return stored and stored.value and json.loads(stored.value)


async def _store(
    journal: Journal,
    operation: Operation,
    seam: Seam,
    made: Judgement,
    *,
    held: bool,
    shown: dict[str, Any] | None = None,
    result: str | None = None,
) -> Any:
    finding: dict[str, Any] = {"judgement": made.to_json()}
    if held:
        policy = journal.runtime.service(Decisions).policy(seam.point)
        finding["details"] = deciding.grounds(seam.point, made) | redact(shown or {}, policy.redact if policy else ())
    if result is not None:
        finding["result"] = result
    decided = deciding.outcomes(made.decisions.values() if made.action != "review" else [])
    return json.loads(await deciding.store(journal, operation, finding, decided))


async def _is_let_through(journal: Journal, operation: Operation, seam: Seam, finding: dict[str, Any]) -> bool:
    if "details" not in finding:
        return True
    made = Judgement.from_json(finding["judgement"])
    approved = await deciding.review(journal, operation, seam.point, finding["details"])
    await _conclude_review(journal, operation, made, approved)
    return approved


async def _conclude_review(journal: Journal, operation: Operation, made: Judgement, approved: bool) -> None:
    if made.action == "review":
        decided = deciding.outcomes(made.decisions.values(), applied=approved == made.value)
        await deciding.conclude(journal, operation, "reviewed", decided)


async def _leave_to_settle(journal: Journal, made: Judgement, decided: list[Decided]) -> None:
    decided += deciding.outcomes(made.decisions.values())
    await journal.runtime.service(Decisions).sink.flush()


def _why(seam: Seam, what: str, made: Judgement) -> str:
    decision = made.decisions[seam.point]
    if decision.source is Source.SAFE_ANSWER:
        cause = f"it got no answer ({decision.reason}), and fails closed"
    else:
        cause = f"its {decision.source} said no"
    return f"The seam {seam.point!r} refused {what}: {cause}."


def _shown(value: object) -> Any:
    """An effect may take what is not JSON, such as a connection. That is shown by its type."""
    try:
        return json.loads(values.encode(value, "value"))
    except InvalidInput:
        return f"<{type(value).__name__}>"
