"""Reads and writes schedules and their slots, as `scheduler` decides. A schedule's row has the `now` of its reading."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from runlane.ledger.ops import Op, Query, Row, call, call_procedure, invocation
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput, NotFound, suggestion
from runlane.schemas.spec import listing
from runlane.schemas.values import to_json

_NOW = Query("SELECT clock_timestamp() AS now")
_COLUMNS = "s.*, clock_timestamp() AS now, (SELECT c.days FROM runlane.calendar c WHERE c.id = s.calendar) AS days"
_SCHEDULES = f"SELECT {_COLUMNS} FROM runlane.schedule s"
_SOME = f"""
{_SCHEDULES} WHERE id = ANY (%(ids)b::text[])
UNION ALL {_SCHEDULES} WHERE (%(origin)s::text IS NOT NULL OR %(calendars)s::text[] <> '{{}}') AND removed_at IS NULL
    AND (origin = %(origin)s OR calendar = ANY (%(calendars)s))
"""
_LISTED = f"""{_SCHEDULES}
WHERE removed_at IS NULL AND (id, tenant) > (%(after)s, %(after_tenant)s) ORDER BY id, tenant LIMIT %(limit)s"""
_OF_TENANT = f"""SELECT {_COLUMNS}
FROM runlane.schedule_page(%(tenant)s, %(after)s, %(after_tenant)s, %(limit)s) s ORDER BY id"""
_IDS_TO_SUGGEST = (
    "SELECT id FROM runlane.schedule WHERE removed_at IS NULL AND tenant = coalesce(%(tenant)s, tenant) LIMIT 1000"
)
_ORDER = "SELECT tenant, id, after FROM runlane.schedule WHERE after IS NOT NULL AND removed_at IS NULL"
_FATE = """
    l.outcome, l.policy_applied, l.missed_reason, t.state AS task_state, l.succeeded_at IS NOT NULL AS has_succeeded,
    coalesce(t.state = 'scheduled' AND t.due_at IS NULL, false) AS blocked, runlane.awaited_by(t) AS awaited,
    t.goal_id, coalesce(w.state, t.state) AS state, w.fate"""
_WITH_WORK = "LEFT JOIN runlane.task_row t ON t.id = l.task_id LEFT JOIN runlane.work_begun_by(t) w ON true"
_OF_SCHEDULE = "FROM runlane.slot WHERE schedule_id = %(id)s AND tenant = %(tenant)s"
_REACHING_IN = "count > 1 AND scheduled_fire_time < %(since)s AND last_fire_time >= %(since)s"
_SLOTS = f"""
SELECT l.schedule_id, l.tenant, l.scheduled_fire_time, l.last_fire_time, l.count, l.fired_at, l.succeeded_at, l.task_id,
    l.session, l.approval_id, t.error AS task_error, {_FATE},
    CASE WHEN l.count = 1 THEN 0 ELSE (
        SELECT count(*) {_OF_SCHEDULE} AND scheduled_fire_time BETWEEN l.scheduled_fire_time AND l.last_fire_time
          AND policy_applied = 'backfill') END AS backfilled
FROM (
    (SELECT * {_OF_SCHEDULE} AND scheduled_fire_time BETWEEN %(since)s AND %(until)s
     ORDER BY scheduled_fire_time DESC LIMIT %(limit)s + 1)
    UNION ALL
    SELECT * {_OF_SCHEDULE} AND {_REACHING_IN}
) l {_WITH_WORK}
ORDER BY l.scheduled_fire_time DESC, l.count LIMIT %(limit)s
"""
# A schedule with more than a few slots gets one row for each kind of fate, with the details of its newest.
# The arrays are in subqueries, or their length would have the plan compiled, which takes longer than it saves.
_AGENDA = f"""
SELECT s.id AS schedule_id, s.tenant, g.*
FROM unnest((SELECT %(ids)b::text[]), (SELECT %(tenants)b::text[])) AS s (id, tenant), LATERAL (
    SELECT outcome, policy_applied, missed_reason, task_state, has_succeeded, blocked, awaited, state,
        max(goal_id::text) AS goal_id, (array_agg(fate ORDER BY at DESC))[1] AS fate,
        sum(count)::bigint AS count, min(at) AS scheduled_fire_time, max(last_fire_time) AS last_fire_time,
        max(fired_at) AS fired_at, max(succeeded_at) AS succeeded_at, max(task_id::text) AS task_id,
        max(approval_id::text) AS approval_id, (array_agg(error ORDER BY at DESC))[1] AS task_error
    FROM (
        SELECT l.scheduled_fire_time AS at, l.last_fire_time, l.count, l.fired_at, l.succeeded_at, l.task_id,
            l.approval_id, left(t.error, 200) AS error, {_FATE}, count(*) OVER () AS rows
        FROM (
            SELECT * FROM runlane.slot WHERE scheduled_fire_time BETWEEN %(since)s AND %(until)s
            UNION ALL SELECT * FROM runlane.slot WHERE {_REACHING_IN}) l {_WITH_WORK}
        WHERE l.schedule_id = s.id AND l.tenant = s.tenant) each
    GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, CASE WHEN rows <= %(few)s THEN at END) g
"""
_ANY_BEFORE = """
SELECT id FROM unnest(%(ids)s::text[]) id, LATERAL (
    SELECT FROM runlane.slot WHERE schedule_id = id AND tenant = %(tenant)s AND scheduled_fire_time < %(moment)s
    ORDER BY scheduled_fire_time DESC LIMIT 1) l LIMIT 1
"""
_WRITTEN = """
SELECT n.traceparent, coalesce(l.task_id::text, l.proposed_task ->> 'id') AS task_id
FROM json_to_recordset(%(entries)s::json) AS n (tenant text, id text, at timestamptz, traceparent text),
    runlane.slot_at(n.tenant, n.id, n.at) l
WHERE n.traceparent = coalesce(
    (SELECT t.traceparent FROM runlane.task_row t WHERE t.id = l.task_id), l.proposed_task ->> 'traceparent')
"""
_STANDING = f"""
SELECT CASE WHEN l.outcome = 'fired' THEN 'already_fired' WHEN l.missed_reason = 'rejected' THEN 'rejected'
    WHEN l.outcome IS NULL AND w.at <= %(pruned_until)s THEN 'pruned'
    WHEN l.outcome IS NULL AND EXISTS (
        SELECT {_OF_SCHEDULE} AND scheduled_fire_time >= w.since AND scheduled_fire_time < w.until
          AND outcome = 'fired' AND policy_applied NOT IN ('trigger', 'rerun')) THEN 'other_time' END AS standing
FROM unnest(%(slots)b::timestamptz[], %(since)b::timestamptz[], %(until)b::timestamptz[]) WITH ORDINALITY
    AS w (at, since, until, place), runlane.slot_at(%(tenant)s, %(id)s, w.at) l
ORDER BY w.place
"""
_RERUNS = f"""
SELECT l.outcome, t.slot_facts, (
    SELECT max(scheduled_fire_time) {_OF_SCHEDULE} AND policy_applied = 'rerun'
      AND scheduled_fire_time > %(at)s AND scheduled_fire_time < %(at)s + interval '1 s') AS latest
FROM runlane.slot_at(%(tenant)s, %(id)s, %(at)s) l LEFT JOIN runlane.task_row t ON t.id = l.task_id
"""


class Key(NamedTuple):
    tenant: str
    id: str


class Due(NamedTuple):
    """A schedule as a scheduler needs it. The moments are ISO text."""

    id: str
    tenant: str
    revision: int
    timing: str
    anchor: str
    next_slot: str
    args_size: int
    calendar: str | None
    expect_by: str | None
    paused_at: str | None
    paused_until: str | None


def now() -> Op[datetime]:
    moment: datetime = (yield _NOW)[0]["now"]
    return moment.astimezone(UTC)


def due(batch: int, half: int | None) -> Op[tuple[datetime, list[Due], dict[str, str], float | None]]:
    """The time, what is due by then, their calendars, and the seconds until the next schedule that is not."""
    reply = yield from call("due_schedules", batch=batch, half=half)
    moment = datetime.fromisoformat(reply["now"]).astimezone(UTC)
    return moment, list(map(Due._make, reply["due"])), reply["calendars"] or {}, reply["idle_seconds"]


def fire(plans: Sequence[Row], entries: Sequence[Row], *, good_until: datetime) -> Op[set[Key]]:
    """Gives the schedules whose plans were not written."""
    lost = yield from call_procedure(
        "fire_schedules", plans=to_json(plans), entries=to_json(entries), good_until=good_until
    )
    return {Key(plan["tenant"], plan["id"]) for plan in plans} if lost is None else set(map(Key._make, lost))


def written(entries: Sequence[Row]) -> Op[dict[str, str]]:
    """The tasks' ids of those entries that were written, by their `traceparent`."""
    return {row["traceparent"]: row["task_id"] for row in (yield Query(_WRITTEN, {"entries": to_json(entries)}))}


def store(rows: Sequence[Row], entries: Sequence[Row], order: Mapping[Key, Sequence[Key]]) -> Query:
    """A statement, so that `apply` can store it together with the file's other sections."""
    plain = [
        {key: str(value) if isinstance(value, datetime) else value for key, value in (row | {"days": None}).items()}
        for row in rows
    ]
    checked = [[*key, other.id] for key, others in order.items() for other in others]
    return invocation("store_schedules", changes=to_json(plain), entries=to_json(entries), checked=to_json(checked))


def some(ids: Sequence[str], *, also_from: str | None = None, calendars: Sequence[str] = ()) -> Op[dict[Key, Row]]:
    """The schedules with these ids, removed or not, and all others of one origin or on these calendars."""
    rows = yield from _rows(_SOME, ids=list(ids), origin=also_from, calendars=list(calendars))
    return {Key(row["tenant"], row["id"]): row for row in rows}


def one(schedule_id: str, tenant: str | None = None, *, or_removed: bool = False) -> Op[Row]:
    """Without a tenant, the id must be unique."""
    tenant = None if tenant is None else checks.name(tenant, "tenant")
    found = yield from some([checks.name(schedule_id, "id")])
    rows = [row for key, row in found.items() if tenant in (None, key.tenant)]
    if not rows:
        known = [each["id"] for each in (yield Query(_IDS_TO_SUGGEST, {"tenant": tenant}))]
        raise NotFound(f"There is no schedule {schedule_id!r}.{suggestion(schedule_id, known)}")
    row, *others = rows = [row for row in rows if not row["removed_at"]] or rows
    if others:
        tenants = listing(sorted(repr(it["tenant"]) for it in rows)[:5], "and")
        raise InvalidInput(f"The tenants {tenants} each have a schedule {schedule_id!r}. Say which tenant's you mean.")
    if row["removed_at"] and not or_removed:
        raise NotFound(f"Schedule {schedule_id!r} was removed. Its history can still be read.")
    return row


def listed(tenant: str | None, *, after: tuple[str, str] = ("", ""), limit: int | None = None) -> Op[list[Row]]:
    """`after` is an id and a tenant."""
    return _rows(_OF_TENANT if tenant else _LISTED, tenant=tenant, after=after[0], after_tenant=after[1], limit=limit)


def calendars() -> Op[dict[str, str]]:
    return {row["id"]: row["days"] for row in (yield Query("SELECT id, days FROM runlane.calendar"))}


def order() -> Op[dict[Key, list[str]]]:
    """What each schedule runs after."""
    return {Key(row["tenant"], row["id"]): row["after"] for row in (yield Query(_ORDER))}


def slots(key: Key, since: datetime, until: datetime, *, limit: int) -> Op[list[Row]]:
    """Newest first, with every range that reaches into the span."""
    return _rows(_SLOTS, **key._asdict(), since=since, until=until, limit=limit)


def any_slot_before(tenant: str, ids: Sequence[str], moment: datetime) -> Op[bool]:
    return bool((yield Query(_ANY_BEFORE, {"tenant": tenant, "ids": list(ids), "moment": moment})))


def agenda(keys: Sequence[Key], since: datetime, until: datetime, *, few: int) -> Op[list[Row]]:
    ids, tenants = [it.id for it in keys], [it.tenant for it in keys]
    return _rows(_AGENDA, ids=ids, tenants=tenants, since=since, until=until, few=few)


def standings(row: Row, among: Sequence[tuple[datetime, datetime, datetime]]) -> Op[list[str | None]]:
    """Why a backfill leaves each slot alone, if it does. Each comes with the span in which it may have run."""
    slots, since, until = map(list, zip(*among, strict=True))
    named = {key: row[key] for key in ("id", "tenant", "pruned_until")}
    return [it["standing"] for it in (yield from _rows(_STANDING, **named, slots=slots, since=since, until=until))]


def reruns(key: Key, at: datetime) -> Op[Row]:
    """The slot's `outcome`, its task's `slot_facts`, and the fire time of its `latest` rerun."""
    return (yield from _rows(_RERUNS, **key._asdict(), at=at))[0]


def _rows(sql: str, **params: object) -> Op[list[Row]]:
    """The driver gives moments in the server's zone, where Python's arithmetic would follow the wall clock."""
    rows = yield Query(sql, params)
    return [{key: it.astimezone(UTC) if isinstance(it, datetime) else it for key, it in row.items()} for row in rows]
