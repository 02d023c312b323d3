"""`runlane check`."""

import asyncio
from typing import Annotated

import typer

from runlane.cli.options import AsJson, NameFilter, TenantFilter, name_filter
from runlane.cli.output import print_json, say
from runlane.platform import checking
from runlane.platform.loading import load_app

_MOST_IDS = 5
_HEADINGS = {
    "stops": "would stop for review",
    "fails": "would fail",
    "repeats": "would make a call again",
    "departs": "could not be checked to the end",
    "unknown": "could not be checked to the end",
}


def check(
    app: Annotated[str, typer.Argument(metavar="APP", help="module:attribute, found from the current directory.")],
    tenant: TenantFilter = None,
    name: NameFilter = None,
    as_json: AsJson = False,
) -> None:
    filters = name_filter(tenant, "--tenant"), name_filter(name, "--name")
    count, groups = asyncio.run(checking.check(load_app(app), *filters))
    stopping = {id for group in groups if group.verdict in ("stops", "fails") for id in group.task_ids}
    if as_json:
        print_json({"tasks": count, "findings": [group._asdict() for group in groups]})
    else:
        for verdict, task, reason, ids in groups:
            say(f"{len(ids):,} of {task!r} {_HEADINGS[verdict]}.", style="bold")
            say(" ", reason)
            say(" ", *ids[:_MOST_IDS], "and more, which --json lists" if len(ids) > _MOST_IDS else None)
        say(f"Unfinished tasks that have begun: {count:,}. Would stop or fail: {len(stopping):,}.")
    if stopping:
        raise typer.Exit(1)
