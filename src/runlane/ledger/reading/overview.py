"""What stands in the ledger now: what needs a person, what is at work, and which channels are in trouble."""

from runlane.ledger.approvals.operations import PENDING
from runlane.ledger.ops import Op, Row, select, select_as, select_one
from runlane.ledger.reading.reviews import LISTED
from runlane.schemas.channels import Channel

MOST_COUNTED = 1000
"""Where a count stops, such as that of the tasks ahead in a line."""
MOST_UNANSWERED = 100
_RECENT = 500
_PLAIN = f"runlane.plain_tasks(%(tenant)s, NULL, '{'f' * 32}', %(most)s)"


def _count(rows: str) -> str:
    return f"(SELECT count(*) FROM (SELECT FROM {rows} LIMIT %(most)s) counted)"


def _in_state(state: str) -> str:
    """With the predicate and the order of `task_listed`, so that the planner reads nothing else."""
    rows = f"""runlane.task_row WHERE tenant = %(tenant)s AND state = '{state}'
        AND nullif(state, 'running') IS NOT NULL ORDER BY name, id"""
    return f"((SELECT FROM {rows}) UNION ALL SELECT FROM {_PLAIN}) queued" if state == "queued" else rows


_PENDING = f"runlane.approval WHERE tenant = %(tenant)s AND {PENDING}"
_QUESTIONS = f"""runlane.step s, LATERAL (SELECT state, fence FROM runlane.task_row WHERE id = s.task_id OFFSET 0) t
WHERE s.tenant = %(tenant)s AND {LISTED}"""
_INBOX = f"SELECT {_count(_PENDING)} AS approvals, {_count(_QUESTIONS)} AS reviews, now() AS now"
_STATES = ("queued", "retrying", "waiting", "scheduled", "dead_letter")
_TROUBLED = """(
    (SELECT id FROM runlane.schedule WHERE tenant = %(tenant)s AND removed_at IS NULL
     AND (error IS NOT NULL AND due_at IS NOT NULL OR late_slot IS NOT NULL AND expect_by IS NOT NULL) LIMIT %(most)s)
    UNION
    SELECT id FROM (
        SELECT id, tenant FROM runlane.schedule WHERE due_at < now() - interval '1 min' ORDER BY due_at LIMIT %(most)s
    ) overdue WHERE tenant = %(tenant)s
) troubled"""
_COUNTS = f"""
SELECT {", ".join(f"{_count(_in_state(state))} AS {state}" for state in _STATES)},
    {_count("runlane.session WHERE tenant = %(tenant)s AND paused_at IS NOT NULL")} AS paused_sessions,
    {_count(_TROUBLED)} AS troubled_schedules,
    (SELECT count(*) FROM runlane.leased() WHERE tenant = %(tenant)s) AS running
"""
_WORKERS = """
SELECT w.id, w.queues, w.concurrency, w.started_at, coalesce(busy.runs, 0) AS running, count(*) OVER () AS total
FROM runlane.worker w LEFT JOIN (
    SELECT worker, count(*) AS runs FROM runlane.leased() WHERE tenant = %(tenant)s GROUP BY 1
) busy ON busy.worker = w.id
WHERE w.alive_until > now() ORDER BY running DESC, w.id LIMIT %(limit)s
"""
_WORST_CHANNELS = f"""
WITH open AS (SELECT session, size FROM runlane.unacknowledged(%(tenant)s)), candidate AS (
    SELECT session FROM open UNION
    SELECT session FROM (SELECT * FROM runlane.channel ORDER BY last_message_at DESC LIMIT {_RECENT}) recent
    WHERE tenant = %(tenant)s AND redeliveries + republished > 0
)
SELECT c.tenant, nullif(c.session, '') AS session, c.last_message_at, c.messages, c.republished, c.redeliveries,
    coalesce(open.size, 0) AS unacknowledged
FROM candidate LEFT JOIN open USING (session), LATERAL (
    SELECT * FROM runlane.channel WHERE tenant = %(tenant)s AND session = candidate.session OFFSET 0) c
ORDER BY c.redeliveries + c.republished + coalesce(open.size, 0) DESC, c.last_message_at LIMIT %(limit)s
"""


def inbox_size(tenant: str) -> Op[Row]:
    """`approvals` and `reviews`, each up to `MOST_UNANSWERED`, and the database's `now`. Every page asks this."""
    return select_one(_INBOX, tenant=tenant, most=MOST_UNANSWERED)


def counts(tenant: str) -> Op[Row]:
    """All but `running` stop at `MOST_COUNTED`."""
    return select_one(_COUNTS, tenant=tenant, most=MOST_COUNTED)


def workers(tenant: str, limit: int) -> Op[list[Row]]:
    """Workers serve every tenant. Each comes with the number of this one's tasks that it runs."""
    return select(_WORKERS, tenant=tenant, limit=limit)


def worst_channels(tenant: str, limit: int) -> Op[list[Channel]]:
    """Of those with something unacknowledged and the recently used, the ones with most messages open or repeated."""
    return select_as(Channel, _WORST_CHANNELS, tenant=tenant, limit=limit)
