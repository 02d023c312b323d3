"""`runlane why`."""

from runlane.cli.command import command
from runlane.cli.options import TaskId
from runlane.cli.output import say, state
from runlane.platform.client import Client
from runlane.schemas.operations import Why


def _print(found: Why, indent: str = "") -> None:
    say(f"{indent}Task {found.task_id} ({found.name}):", state(found.state))
    for reason in found.reasons:
        say(f"{indent}  {reason.text}")
        if reason.blocker:
            _print(reason.blocker, f"{indent}    ")
            if reason.commands:  # last, since releasing the other task is the gentler way
                say(f"{indent}  Or else:")
        for line in reason.commands:
            say(f"{indent}    {line}", style="bold")


@command(_print)
def why(client: Client, task_id: TaskId) -> Why:
    return client.why(task_id)
