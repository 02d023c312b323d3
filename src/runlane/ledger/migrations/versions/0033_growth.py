"""Floors for sessions and backlogs, buckets that are read from their newest version, wrong clocks, and finer epochs."""

from alembic import op

revision = "0033"
down_revision = "0032"

_CHANGES = """
ALTER TABLE runlane.session ADD floor bigint NOT NULL DEFAULT 0;
ALTER TABLE runlane.roll_call ADD drawn bigint, ADD drawers text[], ADD landed bigint;
DROP INDEX runlane.outbox_session;
CREATE INDEX outbox_session ON runlane.outbox (tenant, session, (position + 0)) WHERE session IS NOT NULL;
DROP INDEX runlane.outbox_lane;
CREATE INDEX outbox_lane ON runlane.outbox (
    hashtextextended(queue, hashtextextended(tenant, hashtextextended(name, isolated::integer))),
    priority DESC, (position + 0));
DROP INDEX runlane.step_unknown, runlane.step_waiting, runlane.signal_unread;
CREATE INDEX step_unknown ON runlane.step (coalesce(task_id, task_id)) WHERE status = 'unknown';
CREATE INDEX step_waiting ON runlane.step (coalesce(task_id, task_id), position) WHERE status = 'waiting';
CREATE INDEX signal_unread ON runlane.signal (coalesce(task_id, task_id), name, position) WHERE consumed_at IS NULL;

ALTER TABLE runlane.bucket ADD draws bigint NOT NULL DEFAULT 0, ADD writers int8multirange,
    DROP CONSTRAINT bucket_pkey, ADD PRIMARY KEY (tenant, kind, name, draws);

DELETE FROM runlane.epoch;
ALTER TABLE runlane.epoch ADD fence bigint;

DROP INDEX runlane.slot_late;
"""
_BACKLOG = """
ALTER TABLE runlane.task_row ADD counted_by bigint;
UPDATE runlane.task_row SET counted_by = 0 WHERE in_backlog AND ended_at IS NULL;
DROP INDEX runlane.task_backlog;
CREATE INDEX task_backlog ON runlane.task_row (hashtextextended(tenant, 0), counted_by)
    WHERE counted_by IS NOT NULL AND ended_at IS NULL;
"""
_SKEWED = """
ALTER TABLE runlane.{table} ADD skewed boolean;
UPDATE runlane.{table} SET skewed = true WHERE ticket IS NOT NULL
    AND abs(('x' || encode(uuid_send({id}), 'hex'))::bit(48)::bigint - 1000 * date_part('epoch', {made})) > 4000;
CREATE INDEX {index} ON runlane.{table} (tenant, {made}, {id}) WHERE skewed;
"""

# Each of these gets a condition that only its own statements imply.
_BY_NAME = "step (tenant, hashtextextended(name, 0), position)"
_RESERVED = {
    "goal_tenant": "goal (tenant, id) WHERE tenant IS NOT NULL",
    "goal_tenant_status": "goal (tenant, status, id) WHERE tenant IS NOT NULL AND status IS NOT NULL",
    "goal_status": "goal (status, id) WHERE status IS NOT NULL",
    "goal_task_goal": "goal_task (goal_id, role) WHERE goal_id IS NOT NULL",
    "receipt_conversation": "receipt (conversation, position) WHERE answered AND conversation IS NOT NULL",
    "receipt_tenant": "receipt (tenant, started_at, id) WHERE tenant IS NOT NULL",
    "receipt_tenant_route": "receipt (tenant, route, started_at, id) WHERE route IS NOT NULL",
    "decision_age": "decision (at, id) WHERE at IS NOT NULL",
    "decision_point": "decision (point, at, id) WHERE point IS NOT NULL",
    "decision_tenant": "decision (tenant, at, id) WHERE tenant IS NOT NULL",
    "decision_tenant_point": "decision (tenant, point, at, id) WHERE tenant IS NOT NULL AND point IS NOT NULL",
    "step_history": f"{_BY_NAME} WHERE (kind = 'history' AND occurrence = 1) IS TRUE",
    "step_mcp": f"{_BY_NAME} WHERE (kind = 'mcp') IS TRUE",
}


def upgrade() -> None:
    op.execute(_CHANGES)
    op.execute(_SKEWED.format(table="task_row", id="id", made="created_at", index="task_skewed"))
    op.execute(_SKEWED.format(table="outbox", id="task_id", made="offered_at", index="outbox_skewed"))
    op.execute(_BACKLOG)
    for name, definition in _RESERVED.items():
        op.execute(f"DROP INDEX runlane.{name}; CREATE INDEX {name} ON runlane.{definition}")
