"""`runlane approvals`."""

import json
from typing import Annotated

import typer

from runlane.cli.options import AsJson, By, Note, TenantFilter, person
from runlane.cli.output import literal, print_json, say, state
from runlane.platform.client import Client
from runlane.schemas.records import Approval
from runlane.schemas.shell import visible

commands = typer.Typer(help="Answer the requests that tasks wait on.", no_args_is_help=True)

ApprovalId = Annotated[str, typer.Argument(metavar="APPROVAL_ID")]


@commands.command("list")
def list_approvals(tenant: TenantFilter = None, as_json: AsJson = False) -> None:
    """List pending approvals, oldest first, with their exact details."""
    with Client() as client:
        pending = client.approvals(tenant=tenant)
    if as_json:
        return print_json(pending)
    for approval in pending:
        say(approval.id, visible(approval.name), style="bold")
        expiry = f", expires {literal(approval.expires_at)}" if approval.expires_at else ""
        asker = f" by task {approval.task_id}" if approval.task_id else " by a schedule"
        say(f"  asked {literal(approval.requested_at)}{asker} of tenant {approval.tenant}{expiry}")
        if approval.approvers or approval.quorum > 1:
            say(f"  {_progress(approval)}, from {', '.join(approval.approvers or ['anyone'])}")
        # This is what gets approved, so none of it is cut or invisible.
        say(" ", visible(json.dumps(approval.details, ensure_ascii=False)))
    return None if pending else say("No approvals are pending.")


@commands.command()
def approve(approval_id: ApprovalId, by: By = None, note: Note = None, as_json: AsJson = False) -> None:
    """Approve a request."""
    with Client() as client:
        _report(client.approve(approval_id, by=person(by), note=note), as_json)


@commands.command()
def reject(approval_id: ApprovalId, by: By = None, note: Note = None, as_json: AsJson = False) -> None:
    """Reject a request. One rejection ends it."""
    with Client() as client:
        _report(client.reject(approval_id, by=person(by), note=note), as_json)


def _report(approval: Approval, as_json: bool) -> None:
    if as_json:
        print_json(approval)
    else:
        progress = f"({_progress(approval)})" if approval.status == "pending" else ""
        say("Approval", approval.id, "is", state(approval.status), progress)


def _progress(approval: Approval) -> str:
    return f"{len(approval.answers)} of {approval.quorum} approvals"
