"""`runlane approvals`."""

import json
from collections.abc import Iterator
from typing import Annotated

import typer

from runlane.cli.command import Commands
from runlane.cli.options import By, Note, parsed_json, person
from runlane.cli.output import literal, say, say_all, state
from runlane.platform.client import Client
from runlane.schemas.records import Approval
from runlane.schemas.shell import visible

commands = Commands()

ApprovalId = Annotated[str, typer.Argument(metavar="APPROVAL_ID")]
Value = Annotated[str | None, typer.Option(help="If it asks for a value: the fields to fill in or change, as JSON.")]


def _print_pending(pending: list[Approval]) -> None:
    lines = []
    for approval in pending:
        lines.append((f"{approval.id} {visible(approval.name)}", "bold"))
        lines += [(f"  {fact}", "") for fact in _facts(approval)]
    say_all(lines or [("No approvals are pending.", "")])


def _facts(approval: Approval) -> Iterator[str]:
    expiry = f", expires {literal(approval.expires_at)}" if approval.expires_at else ""
    asker = f" by task {approval.task_id}" if approval.task_id else " by a schedule"
    yield f"asked {literal(approval.requested_at)}{asker} of tenant {approval.tenant}{expiry}"
    if approval.approvers or approval.quorum > 1:
        yield f"{_progress(approval)}, from {', '.join(approval.approvers or ['anyone'])}"
    for label, text in (approval.context or {}).items():
        yield f"{label}: {visible(text)}"
    # This is what gets approved, so none of it is cut or invisible.
    yield visible(json.dumps(approval.details, ensure_ascii=False))
    if approval.value_schema:
        yield f"asks for a value with the fields {visible(', '.join(approval.value_schema['properties']))}"
        yield f"proposed: {visible(json.dumps(approval.proposed, ensure_ascii=False))}"
    if approval.changed and approval.answers:
        yield f"approved so far: {visible(json.dumps(approval.value, ensure_ascii=False))}"


def _print_status(approval: Approval) -> None:
    progress = f"({_progress(approval)})" if approval.status == "pending" else ""
    say("Approval", approval.id, "is", state(approval.status), progress)


commands.offer(
    "list",
    Client.approvals,
    _print_pending,
    "List pending approvals, oldest first, with their exact details.",
    "tenant",
)


@commands.add(_print_status)
def approve(client: Client, approval_id: ApprovalId, by: By = None, note: Note = None, value: Value = None) -> Approval:
    """Approve a request."""
    return client.approve(approval_id, by=person(by), note=note, value=parsed_json(value, "--value"))


@commands.add(_print_status)
def reject(client: Client, approval_id: ApprovalId, by: By = None, note: Note = None) -> Approval:
    """Reject a request. One rejection ends it."""
    return client.reject(approval_id, by=person(by), note=note)


def _progress(approval: Approval) -> str:
    return f"{len(approval.answers)} of {approval.quorum} approvals"
