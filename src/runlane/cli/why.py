"""`runlane why`."""

from runlane.cli.options import AsJson, TaskId
from runlane.cli.output import print_json, say, state
from runlane.platform.client import Client
from runlane.schemas.operations import Why


def why(task_id: TaskId, as_json: AsJson = False) -> None:
    """Say what a task waits for, and what would release it."""
    with Client() as client:
        found = client.why(task_id)
    if as_json:
        print_json(found)
    else:
        _print(found, "")


def _print(found: Why, indent: str) -> None:
    say(f"{indent}Task {found.task_id} ({found.name}):", state(found.state))
    for reason in found.reasons:
        say(f"{indent}  {reason.text}")
        if reason.blocker:
            _print(reason.blocker, f"{indent}    ")
            if reason.commands:  # last, since releasing the other task is the gentler way
                say(f"{indent}  Or else:")
        for command in reason.commands:
            say(f"{indent}    {command}", style="bold")
