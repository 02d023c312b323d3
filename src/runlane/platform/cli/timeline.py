"""Draws one task for `tasks show`."""

from collections.abc import Sequence
from datetime import datetime

from runlane.platform.cli.decision_view import print_decision
from runlane.platform.cli.output import brief, literal, say, state
from runlane.routing import explain
from runlane.schemas.receipts import Receipt
from runlane.schemas.records import Artifact, StepRecord, Task, Timeline
from runlane.schemas.shell import visible

_FACTS = (
    "tenant",
    "session",
    "queue",
    "key",
    "parent_id",
    "schedule_id",
    "scheduled_fire_time",
    "created_at",
    "created_by",
    "due_at",
    "deadline",
    "ended_at",
    "error",
)


def print_timeline(task: Task, timeline: Timeline, artifacts: Sequence[Artifact], receipts: Sequence[Receipt]) -> None:
    say(task.name, task.id, state(task.state), style="bold")
    facts = {name: getattr(task, name) for name in _FACTS} | {"args": brief(task.args, 2000)}
    if task.state == "succeeded":
        facts["result"] = brief(task.result, 2000)
    facts["spent"] = _spending(timeline)
    for name, value in facts.items():
        if value:
            say(f"  {name.replace('_', ' '):20}", value)

    for run in timeline.runs:
        say()
        took = _took(run.started_at, run.ended_at)
        say(f"Attempt {run.attempt}", state(run.outcome or "running"), run.started_at, took, "on", run.worker)
        for step in timeline.steps:
            if step.attempt == run.attempt:
                _print_step(step)
        _print_failure(run.error, run.traceback, "  ")

    if timeline.approvals or timeline.reviews or timeline.decisions or artifacts or receipts:
        say()
    for decision in timeline.decisions:
        print_decision(decision)
    for receipt in receipts:
        grounds = f"Reason: {receipt.reason}, by {receipt.source}{', relayed' if receipt.relayed else ''}."
        say("Receipt", receipt.id, explain.headline(receipt), grounds, f"Cost: {explain.money(receipt.cost)}.")
    for approval in timeline.approvals:
        details = visible(brief(approval.details, 2000))
        say("Approval", approval.id, visible(approval.name), state(approval.status), details)
        for answer in approval.answers:
            say(" ", "approved" if answer.approved else "rejected", "by", answer.by, answer.answered_at, answer.note)
    for review in timeline.reviews:
        finding = "happened" if review.happened else "did not happen"
        say("Review:", review.effect, finding, "according to", review.by, review.reviewed_at, review.note)
    for artifact in artifacts:
        say("Artifact", artifact.name, f"{artifact.size:,} bytes, sha256 {artifact.sha256}")


def _print_step(step: StepRecord) -> None:
    name = "" if step.kind == "join" else step.name
    label = f"{step.kind} {name}".strip() + (f"#{step.occurrence}" if step.occurrence > 1 else "")
    detail = brief(step.value) if step.value is not None and step.kind != "approval" else ""
    if step.status == "waiting" and step.due_at:
        detail = f"until {literal(step.due_at)}"
    voided = "(set aside)" if step.voided else ""
    say(f"  {label:28}", state(step.status), _took(step.started_at, step.ended_at), detail, voided)
    _print_failure(step.error, step.traceback, "    ")


def _print_failure(error: str | None, traceback: str | None, indent: str) -> None:
    for line in (traceback or error or "").splitlines():
        say(indent + line, style="red")


def _took(start: datetime, end: datetime | None) -> str:
    return f"({(end - start).total_seconds():,.3f} s)" if end else ""


def _spending(timeline: Timeline) -> str:
    limits = timeline.usage.limits
    used = {measure: getattr(timeline.usage, measure) for measure in ("tokens", "tool_calls", "cost")}
    amounts = [
        f"{measure} {amount}" + (f" of {limits[measure]}" if measure in limits else "")
        for measure, amount in used.items()
        if amount or measure in limits
    ]
    if unknown := timeline.usage.unknown_costs:
        amounts.append(f"{unknown:,} model call(s) of unknown cost")
    return ", ".join(amounts)
