"""`runlane enqueue` and `runlane tasks`."""

import sys
from functools import partial
from typing import Annotated

import typer

from runlane.cli import bulk, reviews
from runlane.cli.options import (
    AsJson,
    Limit,
    TaskId,
    TenantFilter,
    moment_or_duration,
    parsed_json,
)
from runlane.cli.output import brief, print_json, print_table, say
from runlane.cli.output import state as coloured
from runlane.cli.timeline import print_standing, print_timeline
from runlane.ledger.connections.errors import WouldRepeatEffects
from runlane.platform.client import Client
from runlane.schemas.errors import Conflict

commands = typer.Typer(help="List, inspect, cancel, retry and review tasks.", no_args_is_help=True)

_WHEN = "A time with its zone, or a duration from now such as 15m."


def enqueue(
    name: str,
    args: Annotated[str | None, typer.Option(help="The handler's arguments, as a JSON object.")] = None,
    tenant: str = "default",
    session: Annotated[str | None, typer.Option(help="Tasks of one session run one at a time, in order.")] = None,
    key: Annotated[str | None, typer.Option(help="The same key again gives the first task back.")] = None,
    queue: str | None = None,
    priority: int = 0,
    run_at: Annotated[str | None, typer.Option(help=_WHEN)] = None,
    deadline: Annotated[str | None, typer.Option(help=_WHEN)] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for its end; exit 1 unless it succeeds.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add a task, and print its id."""
    with Client() as client:
        task = client.enqueue(
            name,
            parsed_json(args, "--args"),
            tenant=tenant,
            session=session,
            key=key,
            queue=queue,
            priority=priority,
            run_at=moment_or_duration(run_at, "--run-at"),
            deadline=moment_or_duration(deadline, "--deadline"),
        )
        if not as_json:
            say(task.id)
        if wait:
            task = client.wait(task.id)
    if as_json:
        print_json(task)
    elif wait and task.state == "succeeded":
        say(coloured(task.state), brief(task.result, 10_000))
    if wait and task.state != "succeeded":
        raise Conflict(f"Task {task.id} ended as {task.state}: {task.error}")


@commands.command("list")
def list_tasks(
    state: str | None = None,
    tenant: TenantFilter = None,
    session: str | None = None,
    name: str | None = None,
    before: Annotated[str | None, typer.Option(help="Only tasks older than this one, for the next page.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first."""
    with Client() as client:
        found = client.tasks(state=state, tenant=tenant, session=session, name=name, before=before, limit=limit)
    if as_json:
        return print_json(found)
    rows = ((t.id, t.name, coloured(t.state), t.attempt, t.tenant, t.session, t.created_at) for t in found)
    return print_table(("id", "name", "state", "attempt", "tenant", "session", "created"), rows, empty="No tasks.")


@commands.command()
def show(task_id: TaskId, as_json: AsJson = False) -> None:
    """Show a task, with the timeline of its attempts and steps."""
    with Client() as client:
        task, timeline, artifacts = client.get(task_id), client.timeline(task_id), client.artifacts(task_id)
        receipts = client.receipts(task_id)
    if as_json:
        print_json({**dict(task), **dict(timeline), "artifacts": artifacts, "receipts": receipts})
    else:
        print_timeline(task, timeline, artifacts, receipts)


@commands.command()
def cancel(
    task_id: bulk.OneTask = None,
    state: bulk.StateFilter = None,
    tenant: TenantFilter = None,
    session: bulk.SessionFilter = None,
    name: bulk.NameFilter = None,
    at_most: bulk.AtMost = None,
    dry_run: bulk.DryRun = False,
    yes: bulk.Yes = False,
    no_cleanup: Annotated[
        bool, typer.Option("--no-cleanup", help="Run no `finally` block or undo, and end a clean-up that is under way.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Cancel a task, or all that match the filters, with their children. Each first cleans up."""
    many = bulk.Request({"state": state, "tenant": tenant, "session": session, "name": name}, at_most, dry_run, yes)
    many.check(task_id)
    with Client() as client:
        if task_id is None:
            return many.run(partial(client.cancel_many, clean_up=not no_cleanup), "Cancel", "cancelled", as_json)
        return print_standing(client.cancel(task_id, clean_up=not no_cleanup), as_json)


@commands.command()
def retry(
    task_id: bulk.OneTask = None,
    from_step: Annotated[str | None, typer.Option("--from", help="Run again from this step: NAME or NAME#N.")] = None,
    state: bulk.StateFilter = None,
    tenant: TenantFilter = None,
    session: bulk.SessionFilter = None,
    name: bulk.NameFilter = None,
    at_most: bulk.AtMost = None,
    dry_run: bulk.DryRun = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask to confirm the count, or before repeating effects.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run a task that ended badly again, or all that match the filters, with their steps kept."""
    many = bulk.Request({"state": state, "tenant": tenant, "session": session, "name": name}, at_most, dry_run, yes)
    many.check(task_id)
    if task_id is None and from_step is not None:
        raise typer.BadParameter("--from is for one task.")
    with Client() as client:
        if task_id is None:
            return many.run(client.retry_many, "Retry", "retried", as_json)
        try:
            task = client.retry(task_id, from_step=from_step, repeat_effects=yes)
        except WouldRepeatEffects as warning:
            if not sys.stdin.isatty():
                raise Conflict(f"{warning} Pass --yes to do so.") from None
            say(warning)
            typer.confirm("Repeat them?", abort=True)
            task = client.retry(task_id, from_step=from_step, repeat_effects=True)
    return print_standing(task, as_json)


@commands.command()
def expedite(task_id: TaskId, as_json: AsJson = False) -> None:
    """End a task's backoff, or its wait for its start time."""
    with Client() as client:
        task = client.expedite(task_id)
    return print_json(task) if as_json else say("Task", task.id, "is due now.")


commands.command()(reviews.reviews)
commands.command()(reviews.review)


@commands.command()
def signal(
    task_id: TaskId, name: str, value: Annotated[str | None, typer.Option(help="The value, as JSON.")] = None
) -> None:
    """Send a signal to a task."""
    with Client() as client:
        client.signal(task_id, name, parsed_json(value, "--value"))
