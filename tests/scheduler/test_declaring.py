"""A schedule's life in a team's files and releases: new, paused, renamed, removed, and one of several tenants'."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from runlane import App, Conflict, InvalidInput, NotFound
from runlane.platform.app import store_schedules
from tests.scheduler.support import HOUR, catch_up, fates, fired, hourly, hours_back

DAY = timedelta(days=1)
REPORT = {"id": "report", "task": "job", "cron": "0 8 * * *"}


@pytest.fixture
def apply(client, tmp_path):
    def run(*schedules, **sections):
        (path := tmp_path / "runlane.json").write_text(json.dumps({"schedules": schedules, **sections}, default=str))
        return {change.id: change for change in client.apply(path)}

    return run


def test_nothing_from_before_its_creation_runs_unless_asked(client, lane):
    long_ago = datetime.now(UTC) - 365 * DAY
    assert client.set_schedule("report", "job", every="2 weeks", start=long_ago).next_fire_time > datetime.now(UTC)
    assert client.set_schedule("once", "job", at=long_ago).status == "finished"
    client.set_schedule("now", "job", at=datetime.now(UTC) - timedelta(seconds=2))
    client.set_schedule("asked", "job", every="2 weeks", start=long_ago, catch_up=True)
    catch_up(lane)
    assert sorted(task.schedule_id for task in client.tasks()) == ["asked", "now"]


def test_a_rename_keeps_the_history_the_pause_and_those_who_wait_for_it(client, lane, apply):
    slots = hours_back(3)
    billing = {"task": "job", "every": "1h", "start": slots[0], "misfire": "run_all", "catch_up": True}
    apply({"id": "old", **billing})
    client.set_schedule("mail", "job", cron="@yearly", after="old")
    catch_up(lane)
    client.pause_schedule("old", reason="An audit.")
    renamed = {"id": "report", "renamed_from": "old", **billing}
    assert apply(renamed)["report"].differences == {"id": ("old", "report")}
    assert apply(renamed)["report"].action == "unchanged"
    catch_up(lane)
    assert (fired(client), len(client.tasks()), len(fates(client))) == (slots, 3, 3)
    assert [(it.id, it.pause_reason) for it in client.schedules()] == [("mail", None), ("report", "An audit.")]
    assert client.schedule("mail").definition["after"] == ["report"]
    assert client.backfill("report", slots[0], slots[-1]).fired == 0
    with pytest.raises(InvalidInput, match="both ids are in use"):
        apply({"id": "mail", "renamed_from": "report", **billing})
    with pytest.raises(InvalidInput, match="'report' is renamed, so it cannot be declared"):
        apply({"id": "new", "renamed_from": "report", **billing}, REPORT)


def test_a_password_in_args_is_refused_with_a_pointer_to_args_env(app, box, tmp_path):
    @app.task
    async def job(ctx, password: str, auth: bool): ...

    def apply(**keys):
        (path := tmp_path / "runlane.json").write_text(json.dumps({"schedules": [REPORT | keys]}))
        return box.client.apply(path)[0]

    box.drain()
    typed = {"password": "hunter-two", "auth": True}
    for store in (lambda: box.client.set_schedule("report", job, typed, cron="@yearly"), lambda: apply(args=typed)):
        with pytest.raises(InvalidInput, match=r"password.* looks like a secret.*args_env") as refusal:
            store()
        assert "hunter-two" not in str(refusal.value)
    assert box.client.schedules() == []
    assert apply(args={"auth": True}, args_env={"password": "DB_PASSWORD"}).note is None


def test_a_schedule_that_was_stored_with_a_secret_still_opens_and_fires(client, lane, sql):
    hourly(client, 1)
    sql("UPDATE runlane.schedule SET args = %s", json.dumps(args := {"password": "hunter-two"}))
    catch_up(lane)
    client.pause_schedule("report"), client.resume_schedule("report"), client.trigger_schedule("report")
    assert [it.id for it in client.schedules()] == [client.schedule("report").id]
    assert [client.get(task.id).args for task in client.tasks()] == [args, args]


def test_a_file_can_pause_a_schedule_describe_it_and_let_it_go(client, apply):
    described = REPORT | {"description": "For the board.", "owner": "finance"}
    apply(described | {"paused": True})
    shown = client.schedule("report")
    assert (shown.status, shown.definition["owner"], shown.next_fire_time) == ("paused", "finance", None)
    assert apply(described | {"paused": True})["report"].action == "unchanged"
    client.resume_schedule("report")
    assert apply(described | {"paused": True})["report"].differences == {"paused": (False, True)}
    assert apply(described)["report"].differences == {"paused": (True, False)}
    client.pause_schedule("report")
    assert (apply(described)["report"].action, client.schedule("report").status) == ("unchanged", "paused")


def test_a_removal_holds_when_an_old_worker_restarts(client, url):
    app = App(url)
    app.schedule(cron="@daily", id="report")(lambda ctx: None)
    store_schedules(app)
    client.remove_schedule("report")
    store_schedules(app)
    assert client.schedule("report").status == "removed"
    assert client.resume_schedule("report").status == "active"


def test_each_tenant_has_its_own_ids(client, lane):
    slots = hourly(client, 1, tenant="acme", overlap="skip")
    assert client.schedule("report").tenant == "acme"
    client.set_schedule("report", "job", every="1h", start=slots[0], catch_up=True, tenant="zen", overlap="skip")
    catch_up(lane)
    assert sorted((task.tenant, task.scheduled_fire_time) for task in client.tasks()) == [
        ("acme", *slots),
        ("zen", *slots),
    ]
    with pytest.raises(InvalidInput, match="'acme' and 'zen' each have a schedule 'report'"):
        client.pause_schedule("report")
    assert [it.tenant for it in client.schedules(limit=1)] == ["acme", "zen"]
    client.remove_schedule("report", tenant="zen")
    assert (client.schedule("report").tenant, len(client.schedule_history("report", tenant="zen"))) == ("acme", 1)


def test_one_pause_covers_many_schedules_from_its_start_to_its_end(client, lane, sql):
    slots = hourly(client, 4, "report", misfire="run_all")
    for id in ("etl-a", "etl-b"):
        client.set_schedule(id, "job", every="1h", start=slots[0], catch_up=True, misfire="run_all")
    start, until = slots[-1] + 2 * HOUR, slots[-1] + 4 * HOUR
    paused = client.pause_schedules(["etl-*"], start=start, until=until, reason="A move")
    assert [(it.id, it.status != "paused", it.paused_until) for it in paused] == [
        (id, True, until) for id in ("etl-a", "etl-b")
    ]
    ahead = [
        it.scheduled_fire_time for it in client.agenda(since=slots[-1] + HOUR, until=until) if it.schedule_id == "etl-a"
    ]
    assert ahead == [slots[-1] + HOUR, until]
    sql("UPDATE runlane.schedule SET paused_at = %s, paused_until = %s WHERE id = 'etl-a'", slots[1], slots[3])
    catch_up(lane)
    assert (fired(client, "etl-a"), fired(client, "etl-b")) == ([slots[0], slots[3]], slots)
    assert client.schedule_slot("etl-a", slots[1]).explanation == "Missed: the schedule was paused (A move)."
    assert client.schedule("etl-a").paused_at is None
    assert [it.paused_at for it in client.resume_schedules(["etl-b", "report"])] == [None, None]
    with pytest.raises(NotFound, match="No schedule matches"):
        client.pause_schedules(["report", "elt-*"])
    assert client.pause_schedule("report").status == "paused"
    with pytest.raises(Conflict, match="Resume it first"):
        client.pause_schedule("report", start=start)
    ends = [it.paused_until for it in client.pause_schedules(["*"], until=until)]
    assert ends == [until, until, None], "the end of a window starts no schedule that was off"


def test_a_calendar_moves_the_schedules_on_it_and_its_days_off_are_on_record(client, lane, apply):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    off = {"holidays": [(today - DAY).date()], "weekend": []}
    daily = REPORT | {
        "cron": "@daily",
        "calendar": "shop",
        "start": today - 2 * DAY,
        "catch_up": True,
        "misfire": "run_all",
        "grace": 1,
    }
    with pytest.raises(InvalidInput, match=r"no calendar 'shop'\. Did you mean 'shops'"):
        apply(daily, calendars={"shops": off})
    apply(daily, calendars={"shop": off})
    catch_up(lane)
    assert fired(client) == [today - 2 * DAY, today]
    assert client.schedule_slot("report", today - DAY).explanation == "Skipped: it fell on a day off."
    assert apply(calendars={"shop": off | {"holidays": [(today + DAY).date()]}})["shop"].action == "update"
    assert client.schedule("report").next_fire_time == today + 2 * DAY


def test_the_agenda_has_last_night_and_tonight_and_sums_up_frequent_schedules(client, lane):
    (slot,) = hours_back(1)
    client.set_schedule("nightly", "job", every="24h", start=slot, catch_up=True)
    client.set_schedule("often", "job", every="1m", start=slot - 2 * HOUR, catch_up=True, misfire="skip", grace=1e-3)
    catch_up(lane)
    client.cancel(client.schedule_slot("nightly", slot).task_id)
    shown = [(it.schedule_id, it.task_state or it.outcome, it.count) for it in client.agenda()]
    assert shown == [
        ("often", "missed", 151),
        ("nightly", "cancelled", 1),
        ("often", "planned", 1440),
        ("nightly", "planned", 1),
    ]
    assert [it.count for it in client.agenda(since=slot) if it.outcome == "missed"] == [151], "a range reaches in"


def test_a_slot_is_waited_for_up_to_the_next_working_one_through_edits_and_retention(client, lane, apply, sql):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    off = {"shop": {"holidays": [(today + DAY).date()], "weekend": []}}
    extract = REPORT | {"cron": "@daily", "calendar": "shop", "start": today - DAY}
    apply(extract, calendars=off)
    client.backfill("report", today - DAY, today)
    lane.drain()
    catch_up(lane)
    apply(extract | {"owner": "ops"}, {"id": "load", "task": "job", "cron": "@yearly", "after": "report"})
    assert sql("SELECT runlane.prune_slots(clock_timestamp(), 1000)") == [(1,)]
    awaited = "SELECT runlane.awaited_schedule('default', '{report}', %s, 'on_time')"
    assert [sql(awaited, today + days * DAY)[0][0] for days in (1.5, 2.5)] == [None, "report"]


def test_a_backfill_does_not_take_a_moved_slot_for_its_neighbour(client, apply):
    thursday = datetime(2026, 6, 4, 8, tzinfo=UTC)
    twice = REPORT | {"cron": "0 8 * * mon,thu", "calendar": "shop", "on_holiday": "previous"}
    apply(twice, calendars={"shop": {"holidays": ["2026-06-08"]}})
    assert [client.backfill("report", it, it).fired for it in (thursday, thursday + DAY)] == [1, 1]
