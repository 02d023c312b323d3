"""`runlane doctor`."""

from typing import Annotated

import typer

from runlane.cli.options import AsJson
from runlane.cli.output import literal, print_json, say, state
from runlane.schemas import checks
from runlane.schemas.errors import Unavailable


def doctor(
    queues: Annotated[list[str] | None, typer.Option("--queue", help="Also try this queue's topic.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a round trip through every configured part, and say what to fix."""
    from runlane.platform.doctor import examine

    found = examine([checks.queue(queue, "--queue") for queue in queues or ()])
    if as_json:
        print_json(found)
    else:
        for check in found:
            first, *rest = literal(check.detail, lines=True).split("\n")
            say(state(check.status.upper() if check.status == "failed" else check.status), f"{check.name}: {first}")
            for line in rest:
                say("   ", line)
    if failed := [check.name for check in found if check.status == "failed"]:
        raise Unavailable(f"To be fixed: {', '.join(failed)}.")
