"""The filters of `runlane tasks retry`, `cancel`, `review` and `delete`, and the count that a person confirms."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from runlane.cli.options import AsJson, NameFilter, SessionFilter, TenantFilter
from runlane.cli.output import print_json, say
from runlane.platform.words import counted
from runlane.schemas.errors import Conflict
from runlane.schemas.operations import BulkResult
from runlane.schemas.spec import listing

StateFilter = Annotated[str | None, typer.Option("--state", help="Only tasks in this state.")]

_MOST_REFUSALS_SHOWN = 20


@dataclass
class Choice:
    """The options that choose one task, or many."""

    task_id: Annotated[str | None, typer.Argument(metavar="[TASK_ID]", help="Leave it out to choose by filter.")] = None
    tenant: TenantFilter = None
    session: SessionFilter = None
    name: NameFilter = None
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="Let the filters match in every tenant.")] = False
    at_most: Annotated[int | None, typer.Option(min=0, help="Go ahead without asking, unless more match.")] = None
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count what matches, and change nothing.")] = False
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask to confirm anything.")] = False
    as_json: AsJson = False

    def filters(self, **own: str | None) -> dict[str, Any]:
        """With the command's `own`. Refuses them beside a task's id, and the lack of both."""
        filters = {**own, "tenant": self.tenant, "session": self.session, "name": self.name}
        filtered = any(value is not None for value in filters.values())
        if filtered == (self.task_id is not None):
            options = listing([f"--{it}" for it in filters], "and")
            raise typer.BadParameter(f"Give either a TASK_ID, or some of {options}.")
        if not filtered and (self.dry_run or self.all_tenants or self.at_most is not None):
            raise typer.BadParameter("--all-tenants, --dry-run and --at-most are for filters, not for a TASK_ID.")
        return filters

    def run(self, operation: Callable[..., BulkResult], verb: str, done: str, noun: str = "task") -> None:
        def ask(count: int) -> bool:
            if not sys.stdin.isatty():
                raise Conflict(f"{counted(count, noun)} would be {done}. Pass --at-most {count} or --yes to go ahead.")
            return typer.confirm(f"{verb} {counted(count, noun)}?", abort=True, err=True)

        confirm = None if self.yes or self.at_most is not None else ask
        result = operation(all_tenants=self.all_tenants, at_most=self.at_most, confirm=confirm, dry_run=self.dry_run)
        if self.as_json:
            print_json(result)
        elif self.dry_run:
            say(f"{counted(result.matched, noun)} would be {done}. Nothing was changed.")
        else:
            say(f"{done.capitalize()} {result.changed:,} of {counted(result.matched, noun)}.")
            for refusal in result.refused[:_MOST_REFUSALS_SHOWN]:
                say(f"  {refusal.task_id}: {refusal.reason}")
            if (unshown := len(result.refused) - _MOST_REFUSALS_SHOWN) > 0:
                say(f"  And {unshown:,} more. --json lists them all.")
        if result.refused:
            raise Conflict(f"{counted(len(result.refused), noun)} could not be {done}.")
