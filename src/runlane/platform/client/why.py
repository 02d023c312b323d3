"""The clients' `why`."""

from runlane.ledger.ops import Op
from runlane.platform.client.scope import Scope
from runlane.platform.client.tasks import task_id
from runlane.platform.why import explain
from runlane.schemas.operations import Why


def why(self: Scope, /, id: str) -> Op[Why]:
    """What a task waits for or why it ended, in plain words, with the commands that would release it."""
    return explain(task_id(id))
