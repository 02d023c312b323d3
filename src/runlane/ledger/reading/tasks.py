"""One task, and lists of them. A field of `Task` is read from the column of its name, or as `_COLUMNS` says."""

from collections.abc import Mapping

from runlane.ledger.ops import Op, Query, Row
from runlane.schemas.errors import NotFound
from runlane.schemas.records import Task
from runlane.schemas.states import State

_ENDING = "CASE WHEN state = 'cancelled' OR ending IS NOT NULL THEN runlane.bound_for(id) END"
IS_OVER = f"(ended_at IS NOT NULL AND {_ENDING} IS NULL)"
SMALL_ARGS = "CASE WHEN pg_column_size(args) <= 2000 THEN args ELSE '{}' END"
"""Lists leave larger args out, since each would have to be fetched from outside its row."""

_COLUMNS = {name: name for name in Task.model_fields} | {"ending": _ENDING, "restarts": "coalesce(restarts, 0)"}
_IN_BRIEF = _COLUMNS | {"args": SMALL_ARGS, "result": "NULL"}
_WHOLE, BRIEF = (", ".join(f"{value} AS {name}" for name, value in it.items()) for it in (_COLUMNS, _IN_BRIEF))

_TASK = f"SELECT {_WHOLE} FROM runlane.task WHERE id = %(id)s"
_STATE = f"SELECT state, {IS_OVER} AS is_over FROM runlane.task WHERE id = %(id)s"
_KEYED = "SELECT id::text, schedule_id FROM runlane.task WHERE tenant = %(tenant)s AND key = %(key)s"
_CREATOR = "SELECT created_by FROM runlane.task WHERE id = %(id)s"

_PAGE = """
SELECT t.* FROM unnest({ids}) AS page (id)
CROSS JOIN LATERAL (SELECT {columns} FROM runlane.task WHERE id = page.id OFFSET 0) t ORDER BY t.id DESC
"""
_OF_TENANT = "runlane.task_page(%(tenant)s, %(states)s, %(name)s, %(session)s, %(before)s, %(limit)s)"
_MATCHING = "ARRAY(SELECT id FROM {} WHERE {} ORDER BY id DESC LIMIT %(limit)s)"
_CHILDREN = "(SELECT * FROM runlane.task WHERE parent_id = %(parent_id)s OFFSET 0) child"


def page(equal: Mapping[str, str], *, before: str | None, limit: int, values: bool = True) -> Op[list[Task]]:
    """The newest tasks whose columns equal `equal`. Without `values`, results and large args are left empty."""
    params: Row = {"name": None, "session": None, **equal, "before": before, "limit": limit}
    if "tenant" in equal and "parent_id" not in equal:
        ids, params["states"] = _OF_TENANT, [equal["state"]] if "state" in equal else [state.value for state in State]
    else:
        conditions = [*(f"{column} = %({column})s" for column in equal), "id < %(before)s" if before else "true"]
        ids = _MATCHING.format(_CHILDREN if "parent_id" in equal else "runlane.task", " AND ".join(conditions))
    rows = yield Query(_PAGE.format(ids=ids, columns=_WHOLE if values else BRIEF), params)
    return list(map(Task.model_validate, rows))


def task(task_id: str) -> Op[Task]:
    return Task.model_validate((yield from _of_task(_TASK, task_id)))


def state(task_id: str) -> Op[State]:
    return (yield from standing(task_id))[0]


def standing(task_id: str) -> Op[tuple[State, bool]]:
    """Its state, and `Task.is_over`."""
    row = yield from _of_task(_STATE, task_id)
    return State(row["state"]), row["is_over"]


def keyed(tenant: str, key: str) -> Op[Row | None]:
    """The id and schedule of the task that has the key."""
    rows = yield Query(_KEYED, {"tenant": tenant, "key": key})
    return rows[0] if rows else None


def creator(task_id: str) -> Op[str | None]:
    created_by: str | None = (yield from _of_task(_CREATOR, task_id))["created_by"]
    return created_by


def rows_under(sql: str, task_id: str) -> Op[list[Row]]:
    """What hangs from a task, which must exist."""
    rows: list[Row] = yield Query(sql, {"id": task_id})
    if not rows:
        yield from state(task_id)  # tells a task with none from no task
    return rows


def _of_task(sql: str, task_id: str) -> Op[Row]:
    rows: list[Row] = yield Query(sql, {"id": task_id})
    if not rows:
        raise NotFound(f"There is no task {task_id}.")
    return rows[0]
