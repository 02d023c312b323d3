"""What the console's summaries read does not grow with the ledger. Each page's rows and buffers are counted."""

import pytest

from runlane import NewTask
from runlane.ledger.access import Scope
from runlane.ledger.reading.reviews import questions
from runlane.ledger.sessions.operations import sessions
from tests.ledger.test_plans import Meter, keep_autovacuum_away
from tests.server.support import running

pytestmark = [pytest.mark.slow, pytest.mark.breaks_the_ledger]

BOUND = 20

# An idle one would report what it has read ten seconds later, which may be inside a measurement.
_END_CONNECTIONS = """
SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
WHERE datname = current_database() AND application_name = 'runlane'
"""
_SEED = """
SET LOCAL session_replication_role = replica;
CREATE TEMPORARY TABLE seed ON COMMIT DROP AS
SELECT n, runlane.new_id() AS id, runlane.new_id() AS other, now() - interval '1 s' * n AS at,
    'report-' || n / 10 AS schedule
FROM generate_series({}, {} - 1) n;
"""
# For each number: a failed slot's task, one in a session's line, one in a queue, one at a limit, an entry in the log.
_CORE = """
INSERT INTO runlane.task_row (
    id, tenant, session, name, state, priority, ticket, place, created_at, joined_at, ended_at, args)
SELECT id, 'default', NULL, 'job', 'failed', 0, n, NULL, at, at, at, '{}'::json FROM seed UNION ALL
SELECT other, 'default', 'line', 'job', 'queued', 0, n, n, at, at - interval '1 h', NULL, '{}' FROM seed;
INSERT INTO runlane.failure SELECT id, 'default', 'job', lpad((n % 3)::text, 12, '0'), at FROM seed;
INSERT INTO runlane.outbox (task_id, attempt, priority, isolated, queue, tenant, name)
SELECT runlane.new_id(), 1, n % 2, false, 'default', 'default', 'job' FROM seed;
INSERT INTO runlane.named_limit (name, per, across_tenants) VALUES ('exports', 1, false) ON CONFLICT DO NOTHING;
INSERT INTO runlane.permit (task_id, call, line, name, tenant, state, cost, place, ticket, whole)
SELECT other, '', id, 'exports', 'default', 'waiting', 1, 0, n, false FROM seed;
INSERT INTO runlane.step (task_id, kind, name, occurrence, tenant, attempt, status, started_at)
SELECT other, 'limit', '', 1, 'default', 1, 'waiting', now() FROM seed;
INSERT INTO runlane.schedule (
    id, revision, origin, tenant, task, priority, args, timing, overlap, anchor, changed_at, next_slot, due_at)
SELECT DISTINCT seed.schedule, 1, origin, tenant, task, 0, args, timing, overlap, anchor, now(), next_slot, due_at
FROM seed, runlane.schedule s WHERE s.id = 'report';
INSERT INTO runlane.slot (
    schedule_id, scheduled_fire_time, count, last_fire_time, tenant, outcome, policy_applied, recorded_at, task_id)
SELECT s, at, 1, at, 'default', 'fired', 'on_time', at, id FROM seed, unnest(ARRAY[schedule, 'report']) s
ON CONFLICT DO NOTHING;
INSERT INTO runlane.audit_entry (at, tenant, actor, database_role, action, subject, detail, request)
SELECT now(), 'default', 'operator', '', 'task.retry', id, '', id FROM seed;
"""
_DOUBTS = """
INSERT INTO runlane.task_row (id, tenant, name, state, priority, ticket, attempt, created_at, joined_at, args)
SELECT id, 'default', 'job', 'needs_review', 0, n, 1, at, at, '{}' FROM seed;
INSERT INTO runlane.step (task_id, kind, name, occurrence, tenant, attempt, status, effect, started_at)
SELECT id, 'step', 'pay', 1, 'default', 1, 'unknown', true, at FROM seed;
"""
# Copies of the one real goal, decision and receipt.
_FEATURES = """
INSERT INTO runlane.goal SELECT (jsonb_populate_record(g, jsonb_build_object(
    'id', seed.id, 'session', seed.id, 'status', (ARRAY['active', 'conceded', 'completed'])[1 + n % 3],
    'ended_at', CASE WHEN n % 3 > 0 THEN at END, 'current_task', NULL))).*
FROM seed, (SELECT g FROM runlane.goal g ORDER BY id LIMIT 1) first;
INSERT INTO runlane.decision SELECT (jsonb_populate_record(d, jsonb_build_object(
    'id', seed.id, 'request_id', seed.id, 'at', seed.at))).*
FROM seed, (SELECT d FROM runlane.decision d LIMIT 1) first;
INSERT INTO runlane.receipt OVERRIDING USER VALUE SELECT (jsonb_populate_record(r, jsonb_build_object(
    'id', seed.id, 'started_at', at))).*
FROM seed, (SELECT r FROM runlane.receipt r LIMIT 1) first;
"""


@pytest.fixture
def served(url):
    """On the test's own ledger."""
    with running(url) as server:
        yield server


@pytest.fixture
def growth(as_, served, lane, sql, monkeypatch):
    """Gives the pages that read more in a ledger of twenty times the size, with each of `bounds` made small."""

    async def on_the_metered_connection(op):
        return lane.run(op)

    def growth(rows, bounds, pages):
        admin, measuring, measured = as_("admin"), Meter(lane), []
        for bound in bounds.split():
            monkeypatch.setattr(f"runlane.{bound}", BOUND)
        monkeypatch.setattr(served.app.state.database, "run", on_the_metered_connection)
        keep_autovacuum_away(sql)
        sql(_END_CONNECTIONS)
        for span in ((0, 300), (300, 6000)):
            sql(_SEED.format(*span) + rows + "ANALYZE")
            sql("SELECT pg_stat_force_next_flush()")
            for page in pages.split():
                admin.open(page)  # which plans its statements
                with measuring(page):
                    admin.open(page)
            measured.append(dict(measuring.costs))
        small, large = measured
        assert all(cost["buffers"] for cost in small.values())
        # A table of a few pages is read whole, where a large one may cost a buffer for each row up to the bound.
        return [
            f"{page}: {cost}, against {small[page]}"
            for page, cost in large.items()
            if cost["rows"] > small[page]["rows"] + 150 or cost["buffers"] > 3 * small[page]["buffers"] + BOUND
        ]

    return growth


def test_the_cores_summaries_read_no_more_in_a_larger_ledger(growth, client, lane):
    lane.register()
    client.set_schedule("report", "job", cron="0 0 1 1 *")
    bounds = """
        ledger.reading.troubles.MOST_SCHEDULES ledger.reading.troubles.MOST_COUNTED ledger.reading.overview.MOST_COUNTED
        ledger.reading.throughput.EXACT ledger.reading.throughput._PIECES ledger.reading.causes.MOST_GROUPED
        platform.why.MOST_COUNTED ledger.audit_log.searching.WINDOW console.grid.MOST_SLOTS"""
    pages = """
        / /workers /schedules /schedules?troubled=true /schedules/report
        /audit-log /audit-log?actor=nobody /audit-log?subject=nothing"""
    assert growth(_CORE, bounds, pages) == []


def test_the_first_sessions_are_listed_without_reading_every_line(client, lane, sql):
    client.enqueue_many([NewTask("job", session=f"line-{n:04}") for n in range(1000)])
    client.enqueue("job", session="first", tenant="another"), client.pause("line-0999"), client.pause("line-0000")
    keep_autovacuum_away(sql)
    sql("ANALYZE")
    measuring = Meter(lane)
    for tenant, third in ((None, "first"), ("default", "line-0001")):
        with measuring(tenant):
            found = lane.run(sessions(Scope(), tenant=tenant, limit=3))
        assert [it.name for it in found] == ["line-0999", "line-0000", third]
        assert measuring.costs[tenant]["rows"] < 100


def test_a_page_of_reviews_looks_up_only_its_own_tasks(lane, sql):
    sql(_SEED.format(0, 1000) + _DOUBTS + "ANALYZE; SELECT pg_stat_force_next_flush()")
    measuring = Meter(lane)
    with measuring("page"):
        assert len(lane.run(questions({"tenant": "default"}, 5))) == 5
    assert measuring.costs["page"]["buffers"] < 500


@pytest.mark.feature
def test_the_features_summaries_read_no_more_in_a_larger_ledger(growth, client, tmp_path):
    from tests.console import scenes  # which imports the features

    scenes.declare(client, tmp_path)
    scenes.refunds(client, [1]), scenes.call(client, "chat", 1, 1)
    goal = client.create_goal("Close the books", "job")
    bounds = """
        console.pages.goals.MOST_WATCHED console.pages.routing.SUMMED
        console.pages.decisions.SAMPLE console.pages.decisions.WINDOW decisions.reads.MOST_CANDIDATES"""
    pages = f"""
        / /goals /goals?status=exhausted /goals/{goal.id} /routes /routes?route=chat&last=day /routes?route=summary
        /decisions /decisions/list /decisions/list?point=refund_guard&show=blocked /decisions/list?show=all"""
    assert growth(_FEATURES, bounds, pages) == []
