"""One task, and lists of them. A field of `Task` is read from the column of its name, or as `_COLUMNS` says."""

from collections.abc import Callable, Mapping

from runlane.ledger.ops import Op, Row, T, select, select_as
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput, NotFound, suggestion
from runlane.schemas.records import Task, task_id
from runlane.schemas.states import State

_ENDING = "CASE WHEN state = 'cancelled' OR ending IS NOT NULL THEN runlane.bound_for(id) END"
IS_OVER = f"(ended_at IS NOT NULL AND {_ENDING} IS NULL)"
SMALL_ARGS = "CASE WHEN pg_column_size(args) <= 2000 THEN args ELSE '{}' END"
"""Lists leave larger args out, since each would have to be fetched from outside its row."""

_COLUMNS = {name: name for name in Task.model_fields} | {"ending": _ENDING, "restarts": "coalesce(restarts, 0)"}
_IN_BRIEF = _COLUMNS | {"args": SMALL_ARGS, "result": "NULL"}
_WHOLE, BRIEF = (", ".join(f"{value} AS {name}" for name, value in it.items()) for it in (_COLUMNS, _IN_BRIEF))

_KEYED = "SELECT id::text, schedule_id FROM runlane.task WHERE tenant = %(tenant)s AND key = %(key)s"

_PAGE = """
SELECT t.* FROM unnest({ids}) AS page (id)
CROSS JOIN LATERAL (SELECT {columns} FROM runlane.task WHERE id = page.id OFFSET 0) t ORDER BY t.id DESC
"""
_OF_TENANT = "runlane.task_page({}, %(states)s, %(name)s, %(session)s, %(before)s, %(limit)s)"
_OF_EACH_TENANT = f"""(
    SELECT CASE WHEN tenants IS NULL THEN {{}} ELSE ARRAY(
        SELECT unnest({_OF_TENANT.format("tenant")}) AS id FROM unnest(tenants) tenant ORDER BY id DESC LIMIT %(limit)s
    ) END FROM runlane.few_tenants() tenants)"""
_MATCHING = "ARRAY(SELECT id FROM {} WHERE {} ORDER BY id DESC LIMIT %(limit)s)"
_CHILDREN = "(SELECT * FROM runlane.task WHERE parent_id = %(parent_id)s OFFSET 0) child"


def task_filter(*, state: str | None = None, parent_id: str | None = None, **names: str | None) -> dict[str, str]:
    equal = {field: checks.name(value, field) for field, value in names.items() if value is not None}
    if parent_id is not None:
        equal["parent_id"] = task_id(parent_id)
    if state is not None:
        known = [member.value for member in State]
        if state not in known:
            raise InvalidInput(f"state must be one of {', '.join(known)}.{suggestion(str(state), known)}")
        equal["state"] = str(state)
    return equal


def page(equal: Mapping[str, str], *, before: str | None, limit: int, values: bool = True) -> Op[list[Task]]:
    """The newest tasks whose columns equal `equal`. Without `values`, results and large args are left empty."""
    params: Row = {"name": None, "session": None, **equal, "before": before, "limit": limit}
    params["states"] = [equal["state"]] if "state" in equal else [state.value for state in State]
    conditions = [*(f"{column} = %({column})s" for column in equal), "id < %(before)s" if before else "true"]
    ids = _MATCHING.format(_CHILDREN if "parent_id" in equal else "runlane.task", " AND ".join(conditions))
    if equal and "parent_id" not in equal:
        ids = _OF_TENANT.format("%(tenant)s") if "tenant" in equal else _OF_EACH_TENANT.format(ids)
    return select_as(Task, _PAGE.format(ids=ids, columns=_WHOLE if values else BRIEF), **params)


def task(id: str) -> Op[Task]:
    return Task.model_validate((yield from _columns(_WHOLE, id)))


def state(id: str) -> Op[State]:
    return State((yield from _columns("state", id))["state"])


def standing(id: str) -> Op[tuple[State, bool]]:
    """Its state, and `Task.is_over`."""
    row = yield from _columns(f"state, {IS_OVER} AS is_over", id)
    return State(row["state"]), row["is_over"]


def keyed(tenant: str, key: str) -> Op[Row | None]:
    """The id and schedule of the task that has the key."""
    return next(iter((yield from select(_KEYED, tenant=tenant, key=key))), None)


def creator(id: str) -> Op[str | None]:
    created_by: str | None = (yield from _columns("created_by", id))["created_by"]
    return created_by


def records_under(record: Callable[..., T], sql: str, id: str) -> Op[list[T]]:
    """What hangs from a task, which must exist."""
    if not (found := (yield from select_as(record, sql, id=id))):
        yield from state(id)  # tells a task with none from no task
    return found


def _columns(columns: str, id: str) -> Op[Row]:
    if rows := (yield from select(f"SELECT {columns} FROM runlane.task WHERE id = %(id)s", id=id)):
        return rows[0]
    raise NotFound(f"There is no task {id}.")
