"""Pages of one tenant's tasks and sessions."""

from collections.abc import Mapping

from runlane.ledger.ops import Op, Query, call
from runlane.ledger.reading.reads import TASK_COLUMNS
from runlane.schemas.records import Session, Task
from runlane.schemas.states import State

LONGEST_COUNT = 1000

_WITHOUT_VALUES = {"args": "'{}'::json AS args", "result": "NULL AS result"}
_FAMILY = """ARRAY(
    SELECT id FROM (SELECT * FROM runlane.task WHERE parent_id = %(parent_id)s OFFSET 0) child
    WHERE tenant = %(tenant)s AND state = ANY (%(states)s) AND name = coalesce(%(name)s, name)
      AND (%(session)s::text IS NULL OR session = %(session)s) AND (id < %(before)s::uuid) IS NOT FALSE
    ORDER BY id DESC LIMIT %(limit)s)"""
_ANY = "runlane.task_page(%(tenant)s, %(states)s, %(name)s, %(session)s, %(before)s, %(limit)s)"
_TASKS = """
SELECT t.* FROM unnest({ids}) AS page (id)
CROSS JOIN LATERAL (SELECT {columns} FROM runlane.task WHERE id = page.id OFFSET 0) t ORDER BY t.id DESC
"""


def tasks(equal: Mapping[str, str], *, before: str | None, limit: int, values: bool = True) -> Op[list[Task]]:
    """The newest tasks of `equal["tenant"]`. Without `values`, args and results are left unread, and empty."""
    columns = ", ".join((TASK_COLUMNS if values else TASK_COLUMNS | _WITHOUT_VALUES).values())
    filters = {name: equal.get(name) for name in ("tenant", "name", "session", "parent_id")}
    states = [equal["state"]] if "state" in equal else [state.value for state in State]
    rows = yield Query(
        _TASKS.format(ids=_FAMILY if "parent_id" in equal else _ANY, columns=columns),
        {**filters, "states": states, "before": before, "limit": limit},
    )
    return list(map(Task.model_validate, rows))


def sessions(tenant: str, *, after: str | None, limit: int) -> Op[list[Session]]:
    """Those that are paused or have a task in line, by name. `unfinished` stops at `LONGEST_COUNT`."""
    rows = yield from call("session_page", of_tenant=tenant, after=after or "", most=limit, longest=LONGEST_COUNT)
    return list(map(Session.model_validate, rows))
