"""What the ledger holds in place of a value that is in the payload store, and which objects it still points to."""

import json
from collections.abc import Sequence

from runlane.ledger.ops import Op, Query

# No encoder puts a space after a brace, and `json` columns keep their text, so a user's value never starts like this.
_START = '{ "$payload": '

_FOLDER = Query("SELECT id, place = runlane.place() AS is_own FROM runlane.original")
_TEXT = "SELECT {}::text AS text FROM runlane.task WHERE id = %(id)s"
_REFERENCED = """
SELECT value -> '$payload' ->> 'key' AS key FROM (
    SELECT unnest(ARRAY[args, result]) AS value FROM runlane.task WHERE id {tasks}
    UNION ALL SELECT value FROM runlane.step WHERE task_id {tasks}
) stored WHERE starts_with(value::text, %(start)s)
UNION ALL SELECT payload_ref FROM runlane.artifact WHERE task_id {tasks} AND payload_ref IS NOT NULL
"""


def pointer(key: str, size: int, same: str | None = None) -> str:
    """`same` is equal for equal values, so that a repeated enqueue key can be checked without fetching either."""
    return f"{_START}{json.dumps({'key': key, 'bytes': size} | ({'same': same} if same else {}))}}}"


def key_of(text: str) -> str | None:
    """The object that a stored text points to, or None if it is the value itself."""
    return json.loads(text)["$payload"]["key"] if text.startswith(_START) else None


def may_be_pointer(value: object) -> bool:
    return isinstance(value, dict) and "$payload" in value


def stored_text(task_id: str, column: str) -> Op[str]:
    """A task's `args` or `result`, exactly as stored."""
    return str((yield Query(_TEXT.format(column), {"id": task_id}))[0]["text"])


def identity() -> Op[str]:
    """The folder that this ledger's objects are put in."""
    return str((yield _FOLDER)[0]["id"])


def own_folder() -> Op[str | None]:
    """The only folder that it may delete from. A copy has none, as its objects are the original's."""
    [found] = yield _FOLDER
    return str(found["id"]) if found["is_own"] else None


def referenced(task_ids: Sequence[str] | None = None) -> Op[set[str]]:
    """By those tasks, or else by any."""
    sql = _REFERENCED.format(tasks="IS NOT NULL" if task_ids is None else "= ANY (%(ids)s::uuid[])")
    return {row["key"] for row in (yield Query(sql, {"ids": list(task_ids or ()), "start": _START}))}
