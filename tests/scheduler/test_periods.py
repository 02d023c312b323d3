"""What a scheduled task knows of its slot, reruns, and schedules that wait for each other."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from runlane import Conflict, InvalidInput, NotFound, Permanent, Retry
from runlane.ledger.connections.database import Database
from runlane.scheduler.edits import Edit
from tests.scheduler.support import HOUR, catch_up, fates, hourly, hours_back

BERLIN = ZoneInfo("Europe/Berlin")
DAY = timedelta(days=1)


@pytest.fixture
def settle(box):
    """Lets a scheduler and the worker take turns until neither has anything left."""
    database = Database(lambda: box.url)

    def run():
        for _ in range(4):
            catch_up(database)
            box.drain()

    yield run
    database.close()


def test_a_handler_and_its_children_get_the_slot_in_its_zone_and_a_rerun_gets_the_same(app, box, settle):
    @app.task
    def child(ctx):
        return ctx.slot.schedule, str(ctx.scheduled_fire_time.date())

    @app.task
    async def job(ctx):
        own = [str(moment) for moment in (ctx.slot.time, ctx.slot.start, ctx.slot.end)]
        return own, await ctx.join([await ctx.spawn(child)]), ctx.idempotency_key("pay")

    client, slot = box.client, datetime(2026, 3, 30, 0, 30, tzinfo=BERLIN)
    client.set_schedule("report", job, cron="30 0 * * *", timezone="Europe/Berlin")
    client.backfill("report", slot, slot)
    settle()
    first = client.get(client.schedule_slot("report", slot).task_id)
    times = ["2026-03-30 00:30:00+02:00", "2026-03-29 00:30:00+01:00", "2026-03-30 00:30:00+02:00"]
    assert first.result[:2] == [times, [["report", "2026-03-30"]]]

    client.set_schedule("report", job, cron="0 * * * *")
    again = [client.rerun_slot("report", slot, key=key) for key in ("a", "a", "b")]
    settle()
    assert again[0].id == again[1].id != again[2].id
    results = [client.get(task.id).result for task in again[1:]]
    assert [it[:2] for it in results] == [first.result[:2]] * 2
    assert len({first.result[2], *(it[2] for it in results)}) == 3
    assert [policy for _, policy, _ in fates(client)] == ["backfill", "rerun", "rerun"]
    with pytest.raises(NotFound, match="A backfill runs one that did not"):
        client.rerun_slot("report", slot + HOUR / 2)
    with pytest.raises(Conflict, match="not this slot's"):
        client.rerun_slot("report", slot + DAY, key="a")


def test_a_schedule_has_its_own_timeout_and_retries_and_its_children_do_not(app, box, settle):
    @app.task(retry=Retry(attempts=1))
    async def job(ctx, is_child: bool = False):
        if is_child:
            await ctx.step("slow", asyncio.sleep, 0.3)
            raise OSError("No disk.")
        await ctx.spawn(job, {"is_child": True})
        await asyncio.Event().wait()

    hourly(box.client, 1, retry=Retry(attempts=3, delay=0), timeout=0.2)
    settle()
    ends = sorted((task.attempt, task.error) for task in box.client.tasks())
    assert ends == [(1, "OSError: No disk."), (3, "The run timed out after 0.2 s.")]


def test_a_slot_waits_for_the_matching_slot_of_another_schedule(app, box, settle):
    broken, loaded = set(), []

    @app.task
    async def job(ctx):
        if ctx.slot.schedule == "load":
            loaded.append(ctx.slot.time)
        elif ctx.slot.time in broken:
            raise Permanent("The export is empty.")

    client, (early, middle, late) = box.client, hours_back(3)
    broken.add(middle)
    client.set_schedule("extract", job, every="1h", start=early)
    client.set_schedule("load", job, every="1h", start=early + HOUR / 4, after="extract")
    assert client.backfill("load", early, late + HOUR / 4).fired == 3
    settle()
    waiting = client.schedule_slot("load", middle + HOUR / 4)
    assert (loaded, waiting.explanation) == (
        [],
        "Fired by a backfill; its task waits for schedule 'extract' to succeed.",
    )
    assert "runs after 'extract', whose matching slot has not run" in client.why(waiting.task_id).reasons[0].text

    client.backfill("extract", early, middle)
    settle()
    assert loaded == [early + HOUR / 4], "an earlier success is not that of the third slot"
    client.backfill("extract", late, late)
    settle()
    assert loaded == [early + HOUR / 4, late + HOUR / 4], "one failure holds up only its own slot"
    told = " ".join(reason.text for reason in client.why(waiting.task_id).reasons)
    assert "has not succeeded" in told

    broken.clear()
    client.rerun_slot("extract", middle)
    client.trigger_schedule("load")
    settle()
    assert (len(loaded), client.get(waiting.task_id).state) == (4, "succeeded")
    assert client.schedule_slot("extract", middle).explanation.endswith("It has succeeded since.")


def test_slots_that_fire_together_run_in_order_and_dropping_after_frees_those_that_wait(app, box, settle):
    ran = []

    @app.task
    async def job(ctx):
        ran.append(ctx.slot.schedule)

    client = box.client
    (slot,) = hourly(client, 1, "extract")
    client.set_schedule("never", job, every="1h", start=slot + DAY)
    for id, after in ("b", ["extract"]), ("a", ["b"]), ("stuck", ["a", "never"]):
        client.set_schedule(id, job, every="1h", start=slot, catch_up=True, after=after)
    settle()
    settle()
    assert ran == ["extract", "b", "a"]
    client.set_schedule("stuck", job, every="1h", start=slot)
    settle()
    assert ran[3:] == ["stuck"]


def test_a_cycle_an_unknown_schedule_and_the_removal_of_an_awaited_one_are_refused(client):
    client.set_schedule("a", "job", cron="@yearly")
    client.set_schedule("b", "job", cron="@yearly", after="a")
    client.set_schedule("c", "job", cron="@yearly", after="b")
    for wrong, fault in [
        (lambda: client.set_schedule("a", "job", cron="@yearly", after="c"), "wait for each other for ever"),
        (lambda: client.set_schedule("a", "job", cron="@yearly", after="a"), "'a', which runs after 'a'"),
        (
            lambda: client.set_schedule("d", "job", cron="@yearly", after="a", tenant="acme"),
            "no schedule of its tenant",
        ),
        (lambda: client.remove_schedule("b"), "'c' runs after 'b', which would be removed"),
    ]:
        with pytest.raises(InvalidInput, match=fault):
            wrong()


@pytest.mark.parametrize(
    ("meanwhile", "fault"),
    [
        (lambda client: client.set_schedule("a", "job", cron="@yearly", after="b"), "wait for each other for ever"),
        (lambda client: client.remove_schedule("a"), "'b' runs after 'a', which"),
    ],
)
def test_two_edits_at_once_cannot_leave_a_schedule_waiting_for_ever(client, monkeypatch, meanwhile, fault):
    for id in "ab":
        client.set_schedule(id, "job", cron="@yearly")
    statements = Edit.statements

    def overtaken(edit):
        monkeypatch.setattr(Edit, "statements", statements)
        with ThreadPoolExecutor() as other:
            other.submit(meanwhile, client).result()
        return statements(edit)

    monkeypatch.setattr(Edit, "statements", overtaken)
    with pytest.raises(InvalidInput, match=fault):
        client.set_schedule("b", "job", cron="@yearly", after="a")
    assert not client.schedule("b").definition.get("after")


@pytest.mark.parametrize("hour", [7, 5, 23])
def test_a_backfill_after_a_change_of_times_skips_and_lists_the_days_that_ran(client, hour):
    monday = datetime(2026, 6, 1, tzinfo=UTC)
    client.set_schedule("report", "job", cron="0 6 * * *")
    for day in (0, 1, 3):
        client.backfill("report", monday + day * DAY, monday + day * DAY + 6 * HOUR)
    client.set_schedule("report", "job", cron=f"0 {hour} * * *")
    done = client.backfill("report", monday, monday + 5 * DAY)
    assert (done.fired, done.already_fired, [it.day for it in done.ran_at_other_times]) == (2, 3, [1, 2, 4])
    assert sorted(task.scheduled_fire_time.day for task in client.tasks()) == [1, 2, 3, 4, 5]
