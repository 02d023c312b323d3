import tracemalloc
from datetime import datetime, timedelta

import pytest

from runlane.scheduler.planner import MAX_FIRES, Missed, plan, plan_paused
from runlane.scheduler.timetable import Timetable
from runlane.schemas.schedules import Schedule

START = datetime.fromisoformat("2025-01-01 00:00Z")
SECOND, MINUTE, HOUR, YEAR = timedelta(seconds=1), timedelta(minutes=1), timedelta(hours=1), timedelta(days=365)


def hourly(**fields):
    return Schedule(id="s", task="t", cron="@hourly", **fields)


def after(elapsed, schedule):
    return plan(schedule, START, START + elapsed, anchor=START)


def fired(result):
    return [((fire.slot - START) / HOUR, fire.policy, fire.reason) for fire in result.fire]


def missed(result):
    assert all(row.count == 1 and row.first == row.last for row in result.missed)
    return [((row.first - START) / HOUR, row.policy, row.reason) for row in result.missed]


def test_nothing_happens_before_the_slot():
    result = after(-timedelta(microseconds=1), hourly())
    assert (result.fire, result.missed, result.prompt, result.next_slot) == ((), (), None, START)


def test_a_slot_is_missed_only_once_it_is_older_than_its_grace():
    assert fired(after(MINUTE, hourly(misfire="skip"))) == [(0, "on_time", None)]
    assert missed(after(MINUTE + timedelta(microseconds=1), hourly(misfire="skip"))) == [(0, "skip", "late")]


def test_run_latest_fires_the_newest_and_records_the_rest():
    result = after(4.5 * HOUR, hourly())
    assert fired(result) == [(4, "run_latest", "late")]
    assert missed(result) == [(hour, "run_latest", "superseded") for hour in range(4)]
    assert result.next_slot == START + 5 * HOUR


def test_run_latest_runs_nothing_stale_beside_a_slot_that_is_on_time():
    result = after(HOUR + SECOND, hourly())
    assert (fired(result), missed(result)) == ([(1, "on_time", None)], [(0, "run_latest", "superseded")])


def test_run_all_fires_the_newest_few_oldest_first_and_one_after_another():
    result = after(4 * HOUR, hourly(misfire="run_all", max_catch_up=2))
    assert fired(result) == [(2, "run_all", "late"), (3, "run_all", "late"), (4, "on_time", None)]
    assert all(fire.after_previous for fire in result.fire)
    assert missed(result) == [(hour, "run_all", "catch_up_limit") for hour in range(2)]


def test_a_slot_on_time_waits_for_the_one_before_only_under_overlap_queue():
    assert not after(SECOND, hourly(misfire="run_all")).fire[0].after_previous
    assert after(SECOND, hourly(overlap="queue")).fire[0].after_previous


def test_skip_fires_none():
    result = after(4.5 * HOUR, hourly(misfire="skip"))
    assert (fired(result), result.prompt) == ([], None)
    assert missed(result) == [(hour, "skip", "late") for hour in range(5)]


def test_prompt_fires_none_and_asks_about_the_newest():
    result = after(4.5 * HOUR, hourly(misfire="prompt"))
    assert (fired(result), result.prompt.slot) == ([], START + 4 * HOUR)
    assert missed(result) == [(hour, "prompt", "superseded") for hour in range(4)]


def test_a_hundred_missed_slots_are_listed_and_more_are_one_range():
    assert len(missed(after(99.5 * HOUR, hourly(misfire="skip")))) == 100
    assert after(100.5 * HOUR, hourly(misfire="skip")).missed == (
        Missed(START, START + 100 * HOUR, 101, "skip", "late"),
    )


@pytest.mark.parametrize("misfire", ["run_latest", "run_all", "skip", "prompt"])
def test_a_resume_starts_nothing_and_blames_the_pause_only_for_its_own_slots(misfire):
    now = START + 2 * HOUR + SECOND
    result = plan_paused(hourly(misfire=misfire), START, now, anchor=START, paused_at=START + HOUR / 2)
    assert (result.fire, result.prompt, result.next_slot) == ((), None, START + 3 * HOUR)
    assert missed(result) == [(0, "pause", "late"), (1, "pause", "paused"), (2, "pause", "paused")]


def test_an_edit_goes_on_from_the_next_slot_of_the_new_rule():
    edited, now = Schedule(id="s", task="t", cron="0 9 * * *"), START + 15 * HOUR
    result = plan(edited, Timetable.of(edited, START).next_after(now), now + 4 * HOUR, anchor=START)
    assert (result.fire, result.missed, result.next_slot) == ((), (), START + 33 * HOUR)


def test_a_schedule_is_over_after_its_last_slot():
    for schedule, hour in (hourly(end=START + 2 * HOUR), 2), (Schedule(id="s", task="t", at=START), 0):
        result = after(YEAR, schedule)
        assert (fired(result), result.next_slot) == ([(hour, "run_latest", "late")], None)


@pytest.mark.parametrize(("misfire", "kept"), [("run_latest", 0), ("run_all", 100), ("skip", 0), ("prompt", 1)])
@pytest.mark.parametrize(
    "trigger",
    [
        {"every": "1s"},
        {"cron": "* * * * * *", "timezone": "America/New_York"},
        {"cron": "* * * * * *", "timezone": "Australia/Lord_Howe"},
    ],
)
def test_a_year_of_seconds_is_counted_exactly_in_little_memory(trigger, misfire, kept):
    schedule = Schedule(id="s", task="t", misfire=misfire, **trigger)
    tracemalloc.start()
    try:
        result = after(YEAR, schedule)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    (stretch,) = result.missed
    count = 365 * 86_400 - 60 - kept
    assert (stretch.first, stretch.last, stretch.count) == (START, START + (count - 1) * SECOND, count)
    assert len(result.fire) + bool(result.prompt) == 61 + kept
    assert peak < 2**20


def test_a_long_catch_up_comes_in_bounded_plans_that_lose_nothing():
    schedule = Schedule(id="s", task="t", every="1m", misfire="run_all", max_catch_up=2500)
    now, next_slot, slots, counted = START + YEAR + 30 * SECOND, START, [], 0
    while next_slot <= now:
        result = plan(schedule, next_slot, now, anchor=START)
        assert 0 < len(result.fire) <= MAX_FIRES
        slots += [fire.slot for fire in result.fire]
        counted += sum(row.count for row in result.missed)
        next_slot = result.next_slot
    assert slots == [START + YEAR - back * MINUTE for back in range(2500, -1, -1)]
    assert counted + len(slots) == 365 * 1440 + 1


def test_schedules_that_are_due_together_share_one_plan():
    schedules = [Schedule(id=f"s{n}", task=f"t{n}", cron="@hourly", jitter=n) for n in range(3)]
    first, *others = (plan(each, START, START, anchor=START - n * HOUR) for n, each in enumerate(schedules))
    assert all(other is first for other in others)
