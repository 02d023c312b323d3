"""`runlane goals`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from runlane.cli.goal_view import print_goal, print_status, used
from runlane.cli.options import AsJson, Limit, TenantFilter, parsed_json
from runlane.cli.output import print_json, print_table, state
from runlane.goals import plans
from runlane.goals.models import Goal
from runlane.goals.operations import Changes
from runlane.platform.client import Client
from runlane.schemas import durations
from runlane.schemas.errors import InvalidInput

commands = typer.Typer(help="Create, inspect and steer goals.", no_args_is_help=True)

_EVENTS_SHOWN = 20


@commands.command()
def create(
    title: str,
    task: Annotated[str | None, typer.Argument(help="The task that each turn runs.")] = None,
    plan: Annotated[Path | None, typer.Option(help="A YAML or JSON file with a plan, in place of a task.")] = None,
    args: Annotated[str | None, typer.Option(help="A JSON object.")] = None,
    tenant: str = "default",
    criterion: Annotated[list[str] | None, typer.Option(help="ID=SENTENCE. May be repeated.")] = None,
    evaluator: Annotated[str | None, typer.Option(help="The task that marks the criteria after each turn.")] = None,
    require: Annotated[list[str] | None, typer.Option(help="KEY=SLOT:FIELD,FIELD. May be repeated.")] = None,
    max_turns: int | None = None,
    max_calls: Annotated[int | None, typer.Option(help="The most model calls.")] = None,
    cooldown: Annotated[str, typer.Option(help="The wait between turns, such as 30s.")] = "0s",
    planner: Annotated[str | None, typer.Option(help="The task that replans a compound.")] = None,
    reasoner: str | None = None,
    max_adaptations: int | None = None,
    as_json: AsJson = False,
) -> None:
    """Create a goal, and queue its first turn."""
    if (task is None) == (plan is None):
        raise typer.BadParameter("Give either a TASK or --plan.")
    with Client() as client:
        goal = client.create_goal(
            title,
            _plan_in(plan) if plan else task or "",
            parsed_json(args, "--args"),
            tenant=tenant,
            criteria=_pairs(criterion, "--criterion", "ID=SENTENCE"),
            evaluator=evaluator,
            requirements={
                key: _requirement(text) for key, text in _pairs(require, "--require", "KEY=SLOT:FIELD,FIELD").items()
            },
            max_turns=max_turns,
            max_calls=max_calls,
            cooldown=durations.duration(cooldown, "--cooldown"),
            planner=planner,
            reasoner=reasoner,
            max_adaptations=max_adaptations,
        )
    _report(goal, as_json)


@commands.command("list")
def list_goals(
    status: str | None = None, tenant: TenantFilter = None, limit: Limit = 100, as_json: AsJson = False
) -> None:
    """List goals, newest first."""
    with Client() as client:
        found = client.goals(status=status, tenant=tenant, limit=limit)
    if as_json:
        return print_json(found)
    rows = ((g.id, state(g.status), used(g.turns, g.max_turns), g.tenant, g.created_at, g.title) for g in found)
    headers = ("id", "status", "turns", "tenant", "created", "title")
    return print_table(headers, rows, empty="There are no goals. Start one with `runlane goals create`.")


@commands.command()
def show(id: str, as_json: AsJson = False) -> None:
    """Show a goal's evidence, its plan with each adaptation, and its latest events."""
    with Client() as client:
        snapshot, events = client.goal_snapshot(id), client.goal_history(id, limit=_EVENTS_SHOWN)
    if as_json:
        evidence = {name: value for name, value in snapshot if name != "goal"}
        evidence["marks"] = evidence.pop("criteria")
        return print_json({**dict(snapshot.goal), **evidence, "events": events})
    return print_goal(snapshot, events)


@commands.command()
def edit(
    id: str,
    title: str | None = None,
    criterion: Annotated[list[str] | None, typer.Option(help="ID=SENTENCE. They replace all criteria.")] = None,
    evaluator: str | None = None,
    max_turns: Annotated[str | None, typer.Option(help="A number, or none.")] = None,
    max_calls: Annotated[str | None, typer.Option(help="A number, or none.")] = None,
    cooldown: str | None = None,
    expected_revision: Annotated[int | None, typer.Option(help="Refuse if the goal is at another.")] = None,
    as_json: AsJson = False,
) -> None:
    """Change a goal's terms. Its marks go stale, and its requirements must be checked again."""
    changes = Changes()
    if title is not None:
        changes["title"] = title
    if criterion:
        changes["criteria"] = _pairs(criterion, "--criterion", "ID=SENTENCE")
    if evaluator is not None:
        changes["evaluator"] = evaluator
    if max_turns is not None:
        changes["max_turns"] = _most(max_turns, "--max-turns")
    if max_calls is not None:
        changes["max_calls"] = _most(max_calls, "--max-calls")
    if cooldown is not None:
        changes["cooldown"] = durations.duration(cooldown, "--cooldown")
    with Client() as client:
        _report(client.edit_goal(id, expected_revision=expected_revision, **changes), as_json)


@commands.command()
def pause(id: str, as_json: AsJson = False) -> None:
    """Start nothing further for a goal."""
    with Client() as client:
        _report(client.pause_goal(id), as_json)


@commands.command()
def resume(id: str, as_json: AsJson = False) -> None:
    """Let a paused goal go on."""
    with Client() as client:
        _report(client.resume_goal(id), as_json)


@commands.command()
def cancel(id: str, as_json: AsJson = False) -> None:
    """Cancel a goal and its unfinished tasks."""
    with Client() as client:
        _report(client.cancel_goal(id), as_json)


@commands.command()
def complete(id: str, as_json: AsJson = False) -> None:
    """Ask the gate to complete a goal."""
    with Client() as client:
        _report(client.complete_goal(id), as_json)


def _report(goal: Goal, as_json: bool) -> None:
    if as_json:
        print_json(goal)
    else:
        print_status(goal)


def _plan_in(path: Path) -> plans.Plan:
    from runlane.platform import yamlfile  # slow to import

    root = yamlfile.read(path)
    try:
        return plans.read(root)
    except InvalidInput as fault:
        raise InvalidInput(f"{path}: {fault}") from None


def _pairs(given: list[str] | None, option: str, shape: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for entry in given or ():
        key, equals, value = (part.strip() for part in entry.partition("="))
        if not equals:
            raise InvalidInput(f"{option} must be written as {shape}, not {entry!r:.80}.")
        if key in pairs:
            raise InvalidInput(f"{option} names {key!r:.80} twice.")
        pairs[key] = value
    return pairs


def _requirement(text: str) -> dict[str, Any]:
    slot, colon, fields = text.partition(":")
    if not colon:
        raise InvalidInput(f"--require must be written as KEY=SLOT:FIELD,FIELD, and {text!r:.80} has no fields.")
    return {"slot": slot.strip(), "fields": [field.strip() for field in fields.split(",")]}


def _most(text: str, option: str) -> int | None:
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise typer.BadParameter(f"{option} takes a whole number or none, not {text!r:.80}.") from None
