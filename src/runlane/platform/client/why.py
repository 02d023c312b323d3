"""The clients' `why`."""

from runlane.ledger.access import Scope, allow
from runlane.ledger.ops import Op
from runlane.platform.why import explain
from runlane.schemas.operations import Why
from runlane.schemas.records import task_id
from runlane.schemas.roles import Role


@allow(Role.VIEWER, "task")
def why(self: Scope, /, id: str) -> Op[Why]:
    """What a task waits for or why it ended, in plain words, with the commands that would release it."""
    return explain(task_id(id))
