"""The filters of `runlane tasks retry`, `cancel` and `review`, and the count that a person confirms."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from runlane.cli.output import print_json, say
from runlane.platform.words import counted
from runlane.schemas.errors import Conflict
from runlane.schemas.operations import BulkResult
from runlane.schemas.spec import listing

OneTask = Annotated[str | None, typer.Argument(metavar="[TASK_ID]", help="Leave it out to choose by filter.")]
StateFilter = Annotated[str | None, typer.Option("--state", help="Only tasks in this state.")]
SessionFilter = Annotated[str | None, typer.Option("--session", help="Only this session's.")]
NameFilter = Annotated[str | None, typer.Option("--name", help="Only tasks of this name.")]
AtMost = Annotated[int | None, typer.Option(min=0, help="Go ahead without asking, unless more than this many match.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count what matches, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask to confirm the count.")]

_MOST_REFUSALS_SHOWN = 20


@dataclass
class Request:
    filters: dict[str, str | None]
    at_most: int | None
    dry_run: bool
    yes: bool
    noun: str = "task"

    def check(self, task_id: str | None) -> None:
        filtered = any(value is not None for value in self.filters.values())
        if filtered == (task_id is not None):
            raise typer.BadParameter(
                f"Give either a TASK_ID, or some of {listing([f'--{it}' for it in self.filters], 'and')}."
            )
        if not filtered and (self.dry_run or self.at_most is not None):
            raise typer.BadParameter("--dry-run and --at-most are for filters, not for a TASK_ID.")

    def run(self, operation: Callable[..., BulkResult], verb: str, done: str, as_json: bool) -> None:
        def ask(count: int) -> bool:
            if not sys.stdin.isatty():
                raise Conflict(
                    f"{counted(count, self.noun)} would be {done}. Pass --at-most {count} or --yes to go ahead."
                )
            return typer.confirm(f"{verb} {counted(count, self.noun)}?", abort=True, err=True)

        confirm = None if self.yes or self.at_most is not None else ask
        result = operation(**self.filters, at_most=self.at_most, confirm=confirm, dry_run=self.dry_run)
        if as_json:
            print_json(result)
        elif self.dry_run:
            say(f"{counted(result.matched, self.noun)} would be {done}. Nothing was changed.")
        else:
            say(f"{done.capitalize()} {result.changed:,} of {counted(result.matched, self.noun)}.")
            for refusal in result.refused[:_MOST_REFUSALS_SHOWN]:
                say(f"  {refusal.task_id}: {refusal.reason}")
            if (unshown := len(result.refused) - _MOST_REFUSALS_SHOWN) > 0:
                say(f"  And {unshown:,} more. --json lists them all.")
        if result.refused:
            raise Conflict(f"{counted(len(result.refused), self.noun)} could not be {done}.")
