"""`runlane doctor`."""

from typing import Annotated

import typer

from runlane.cli.command import command
from runlane.cli.output import literal, say, state
from runlane.platform.doctor import Check, examine
from runlane.schemas import checks
from runlane.schemas.errors import Unavailable

Queues = Annotated[list[str] | None, typer.Option("--queue", help="Also try this queue's topic.")]


def _print(found: list[Check]) -> None:
    for check in found:
        first, *rest = literal(check.detail, lines=True).split("\n")
        say(state(check.status.upper() if check.status == "failed" else check.status), f"{check.name}: {first}")
        for line in rest:
            say("   ", line)


def _require_healthy(found: list[Check]) -> None:
    if failed := [check.name for check in found if check.status == "failed"]:
        raise Unavailable(f"To be fixed: {', '.join(failed)}.")


@command(_print, verify=_require_healthy)
def doctor(queues: Queues = None) -> list[Check]:
    return examine([checks.queue(queue, "--queue") for queue in queues or ()])
