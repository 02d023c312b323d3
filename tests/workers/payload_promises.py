"""What holds for any payload store. A test module imports these, and gives them a `store_url` fixture."""

import json
from datetime import timedelta

import psycopg
import pytest

from runlane import Conflict, InvalidInput, RunlaneError
from runlane.ledger.connections.database import Database
from runlane.relay import payloads
from runlane.relay.objects import ObjectStore

LARGE = "☃" * 100_000  # over 256 KiB in bytes, though not in characters


@pytest.fixture
def store(store_url, monkeypatch):
    monkeypatch.setenv("RUNLANE_PAYLOAD_STORE", store_url)
    return ObjectStore(store_url)


@pytest.fixture
def job(app):
    @app.task
    async def echo(ctx, text, **ignored):
        return text

    @app.task
    async def job(ctx, text):
        made = await ctx.step("make", lambda: text + "!")
        await ctx.wait_for("go")
        await ctx.artifact("copy", made)
        return await ctx.join([await ctx.spawn(echo, {"text": made})])

    return job


def keys(store):
    return {found.key for found in store.list()}


def collect(box, older_than=timedelta()):
    database = Database(lambda: box.url)
    try:
        return database.run(payloads.configured().collect_orphans(older_than))
    finally:
        database.close()


def test_large_values_go_to_the_store_and_come_back_whole(box, store, job):
    task = box.run(job, {"text": LARGE})
    box.client.signal(task.id, "go")
    task = box.finish(task.id)

    assert (task.args, task.result) == ({"text": LARGE}, [LARGE + "!"])
    assert box.client.artifact(task.id, "copy") == LARGE + "!"
    assert len(keys(store)) == 6  # two args, two results, a step and an artifact
    with psycopg.connect(box.url) as connection:
        for table in ("task", "step", "artifact"):
            assert connection.execute(f"SELECT max(length(t::text)) FROM runlane.{table} t").fetchone()[0] < 2000
    assert collect(box) == 0


def test_small_values_and_look_alikes_stay_in_the_ledger(box, store, job):
    for value in ("x" * 250_000, {"$payload": {"key": "a/" + "0" * 64, "bytes": 1}}):
        assert box.run("echo", {"text": value}).result == value
    assert keys(store) == set()


def test_the_limit_rises_to_256_mib(box, store, job):
    assert len(box.run("echo", {"text": "x" * 17 * 2**20}).result) == 17 * 2**20
    with pytest.raises(InvalidInput, match="args is larger than 256 MiB"):
        box.client.enqueue("echo", {"text": "x" * 2**28})


def test_a_repeated_key_compares_the_values_and_its_spare_object_is_collected(box, store, job):
    first = box.client.enqueue("echo", {"text": LARGE, "n": 1}, key="k")
    kept = keys(store)
    assert box.client.enqueue("echo", {"n": 1, "text": LARGE}, key="k").id == first.id
    for other in ({"text": LARGE, "n": 2}, {"text": "small"}):
        with pytest.raises(Conflict):
            box.client.enqueue("echo", other, key="k")

    assert collect(box, older_than=payloads.ORPHAN_AGE) == 0
    assert collect(box) == 2
    assert keys(store) == kept
    assert box.finish(first.id).result == LARGE


def test_a_ledger_collects_no_other_ledgers_objects(app, box, store, job, runlane_sandbox):
    box.client.enqueue("echo", {"text": LARGE})
    assert collect(runlane_sandbox(app)) == 0
    assert len(keys(store)) == 1


@pytest.mark.parametrize("lost", ["args", "step"])
def test_a_missing_object_fails_its_task_clearly(box, store, job, lost):
    task = box.run(job, {"text": LARGE})
    [key] = [key for key in keys(store) if isinstance(json.loads(store.get(key)), dict) == (lost == "args")]
    store.delete([key])
    box.client.signal(task.id, "go")

    task = box.finish(task.id)
    assert (task.state, task.attempt) == ("failed", 2)
    assert f"{key} is missing from the payload store" in task.error


def test_a_client_without_the_store_is_told_what_to_set(box, store, job, monkeypatch):
    task = box.run("echo", {"text": LARGE})
    monkeypatch.delenv("RUNLANE_PAYLOAD_STORE")
    assert box.client.tasks()[0].result["$payload"]["bytes"] > 300_000
    with pytest.raises(RunlaneError, match="Set RUNLANE_PAYLOAD_STORE"):
        box.client.get(task.id)
