import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest

from runlane import NewTask
from runlane.ledger.access import Scope
from runlane.ledger.approvals import operations as approvals
from runlane.ledger.reading import tasks
from runlane.ledger.sessions import operations as sessions
from tests.ledger.test_plans import Meter, keep_autovacuum_away
from tests.server import world
from tests.server.support import ok, refused
from tests.support.lane import approval, approval_id


def walk(caller, path, key="id", limit=2, **filters):
    found, cursor = [], ""
    while cursor is not None:
        page = ok(caller.get(path, params={"limit": limit, "cursor": cursor, **filters}))
        assert len(page["items"]) == limit or (page["next"] is None and (page["items"] or not found))
        found, cursor = found + [item[key] for item in page["items"]], page["next"]
    return found


def test_tasks_page_newest_first_under_every_mix_of_filters(as_, client, lane, sql):
    chance = random.Random(11)
    choices = {"name": ["job", "other"], "session": ["a", "b", None, None], "tenant": ["default", "default", "other"]}
    ids = client.enqueue_many(
        NewTask(**{key: chance.choice(among) for key, among in choices.items()}) for _ in range(90)
    )
    for claim in lane.claim()[::2]:
        lane.settle(claim)
    for id in ids[::7]:
        if not client.get(id).state.final:
            client.cancel(id)
    everything, viewer = [task for task in client.tasks() if task.tenant == "default"], as_("viewer")
    assert {task.state for task in everything} == {"queued", "running", "succeeded", "cancelled"}

    for mix in itertools.product([None, "queued", "running", "succeeded"], [None, "job"], [None, "a"]):
        filters = {key: value for key, value in zip(("state", "name", "session"), mix, strict=True) if value}
        expected = [task.id for task in everything if filters.items() <= dict(task).items()]
        assert walk(viewer, "/tasks", limit=7, **filters) == expected, filters
    assert client.tasks(tenant="default") == everything


def test_a_page_is_not_shifted_by_newer_tasks_and_leaves_out_their_values(as_, client):
    ids, viewer = client.enqueue_many([NewTask("job", {"n": 1})] * 3), as_("viewer")
    first = ok(viewer.get("/tasks?limit=2"))
    client.enqueue("job")
    (last,) = ok(viewer.get("/tasks", params={"cursor": first["next"]}))["items"]
    assert last["id"] == ids[0]
    assert not {"args", "result"} & set(last)


def test_children_are_listed_by_their_parent(as_, client, lane):
    parent = client.enqueue("job")
    (claim,) = lane.claim()
    children = [lane.spawn(claim, f"child-{n}") for n in range(3)]
    assert walk(as_("viewer"), "/tasks", parent_id=parent.id) == children[::-1]


def test_sessions_page_by_name_whether_paused_or_in_line(as_, client, lane):
    client.enqueue("job", session="done")
    lane.drain()
    ids = client.enqueue_many(NewTask("job", session=name) for name in "aacde")
    for name in "bcf":
        client.pause(name)
    lane.claim()
    viewer = as_("viewer")
    assert walk(viewer, "/sessions", "name") == list("abcdef")
    a, b = ok(viewer.get("/sessions?limit=2"))["items"]
    assert (a["unfinished"], a["holder"], a["paused_at"]) == (2, ids[0], None)
    assert (b["unfinished"], b["pause_reason"]) == (0, "it was paused by hand")


@pytest.mark.feature
def test_the_other_lists_page_without_gaps_also_where_times_are_equal(as_, client, lane, sql, tmp_path):
    world.declare(client, tmp_path)
    client.enqueue_many([NewTask("job")] * 5)
    asked = [approval() for _ in range(5)]
    for claim, wait in zip(lane.claim(), asked, strict=True):
        lane.suspend(claim, wait)
    decisions = [world.decided(client).id for _ in range(5)]
    receipts = [world.routed(client) for _ in range(5)]
    goals = [client.create_goal("Ship", "turn").id for _ in range(4)]
    schedules = [client.set_schedule(id, "report", every="1h").id for id in "abcde"]
    sql("UPDATE runlane.approval SET requested_at = now(); UPDATE runlane.decision SET at = now()")
    sql("UPDATE runlane.receipt SET started_at = now()")

    viewer = as_("viewer")
    assert walk(viewer, "/approvals") == sorted(map(approval_id, asked))
    assert walk(viewer, "/decisions", point="guard") == sorted(decisions, reverse=True)
    assert walk(viewer, "/decisions", point="guard", version=2) == walk(viewer, "/decisions", blocked=True) == []
    approver, unlabelled = as_("approver"), "/decisions/unlabelled?point=guard"
    first, *others = approver.get(unlabelled).json()["items"]
    assert approver.put(f"/decisions/{first['id']}/label", json={"label": False}).status_code == 204
    assert approver.get(unlabelled).json()["items"] == others
    assert [viewer.get(f"/decisions/{first['id']}").json()[it] for it in ("label", "labelled_by")] == [
        False,
        "approver",
    ]
    assert walk(viewer, "/receipts", route="chat") == sorted(receipts, reverse=True)
    assert walk(viewer, "/receipts", route="other") == []
    assert walk(viewer, "/goals", status="active") == goals[::-1]
    assert walk(viewer, "/schedules") == schedules


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_a_schedules_history_pages_through_ranges_and_their_backfills(as_, client, limit):
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=300, minutes=30)
    client.set_schedule("hourly", "report", every="1h", start=start, catch_up=True, misfire="skip")
    client.set_schedule(
        "hourly", "report", every="1h", start=start, catch_up=True, misfire="skip", priority=1
    )  # records the past
    client.backfill("hourly", start, start + timedelta(hours=2))
    expected = [slot.explanation for slot in client.schedule_history("hourly")]
    assert 3 < len(expected) < 10
    assert walk(as_("viewer"), "/schedules/hourly/history", "explanation", limit) == expected


@pytest.mark.parametrize("cursor", ["nonsense", "é", "MQ", "WyJ4IiwieSJd", "IiI"])
def test_a_cursor_from_elsewhere_is_refused(as_, cursor):
    viewer = as_("viewer")
    for path in ("/tasks", "/sessions", "/approvals"):
        assert "cursor" in refused(viewer.get(path, params={"cursor": cursor}), 422)


_PILE_UP = """
SET LOCAL session_replication_role = replica;
WITH piled AS (
    INSERT INTO runlane.task_row (id, tenant, session, name, state, priority, ticket, place, created_at, joined_at,
        args)
    SELECT ('0' || right(gen_random_uuid()::text, -1))::uuid, 'large', p.session, p.name, p.state, 0, n,
        CASE WHEN p.state = 'queued' THEN n END, now(), now(), '{}'
    FROM generate_series(1, 2500) n, LATERAL (VALUES
        ('job', 'succeeded', 'long'), ('job', 'queued', 'line-' || n), ('other', 'succeeded', 'past-' || n),
        ('other', 'failed', NULL)) AS p (name, state, session)
    RETURNING *
), approvals AS (
    INSERT INTO runlane.approval (id, task_id, tenant, name, details, digest, requested_at)
    SELECT id, id, tenant, 'refund', '1', '', clock_timestamp() FROM piled WHERE state = 'queued'
)
INSERT INTO runlane.session (tenant, name) SELECT DISTINCT tenant, session FROM piled WHERE session IS NOT NULL
"""


@pytest.mark.breaks_the_ledger
def test_a_page_reads_few_rows_of_a_large_ledger_whatever_the_statistics(client, lane, sql):
    def read_pages():
        for tenant in ("large", "small"):
            for equal in filters:
                with measuring((tenant, str(equal))):
                    lane.run(tasks.page({"tenant": tenant, **equal}, before=None, limit=10))
            with measuring((tenant, "sessions")):
                lane.run(sessions.page(Scope(), tenant=tenant, limit=10))
            with measuring((tenant, "approvals")):
                lane.run(approvals.page(Scope(), tenant=tenant, limit=10))

    filters = [{}, {"state": "succeeded"}, {"state": "running"}, {"name": "job"}, {"name": "rare"}, {"session": "long"}]
    filters += [{"state": "failed", "name": "job"}, {"session": "past-7"}, {"session": "long", "state": "failed"}]
    keep_autovacuum_away(sql)
    client.enqueue("job", tenant="small")
    measuring = Meter(lane)
    read_pages()
    for change in (_PILE_UP, "ANALYZE"):
        sql(change)
        sql("SELECT pg_stat_force_next_flush()")
        read_pages()  # planning reads a few rows too
        read_pages()
        grown = [f"{page}: {cost}" for page, cost in measuring.costs.items() if max(cost.values()) > 500]
        assert not grown, "\n".join([change[:9], *grown])


def test_a_query_that_the_route_would_not_read_is_refused(as_, client):
    admin, task = as_("admin"), client.enqueue("job")
    assert "Did you mean 'state'?" in refused(admin.get("/tasks?stat=failed"), 422)
    assert "more than once" in refused(admin.get("/tasks?state=failed&state=queued"), 422)
    assert "'dry_run'" in refused(admin.post("/tasks/cancel?dry_run=true", json={"name": "job"}), 422)
    refused(admin.get("/tasks?tenant=acme"), 403)
    assert [each["id"] for each in ok(admin.get("/tasks?tenant=default&state=queued"))["items"]] == [task.id]
