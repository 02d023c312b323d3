import json

import psycopg
import pytest

from runlane import Conflict, RunlaneError, Unavailable
from runlane.relay import payloads
from tests.workers.payload_promises import *  # noqa: F403
from tests.workers.payload_promises import LARGE, collect, keys

AS_IF_RESTORED = "UPDATE runlane.original SET place = jsonb_set(place, '{oids}', '[1, 2]')"


@pytest.fixture
def store_url(tmp_path):
    return (tmp_path / "payloads").as_uri()


def test_no_row_is_written_when_its_object_cannot_be(client, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RUNLANE_PAYLOAD_STORE", (tmp_path / "file" / "payloads").as_uri())
    with pytest.raises(Unavailable, match="payload store"):
        client.enqueue("job", {"text": LARGE})
    assert client.tasks() == []


def test_a_former_owner_cannot_replace_an_object(client, lane, store):
    task = client.enqueue("job")
    [former] = lane.claim()
    lane.advance(601)
    [current] = lane.claim()

    for claim, text in ((current, LARGE), (former, "stale" + LARGE)):
        pointer = lane.run(payloads.configured().stow(task.id, json.dumps(text)))
        lane.turn([{"id": task.id, "fence": claim.fence, "how": "succeeded", "result": pointer}])
    assert client.get(task.id).result == LARGE


def test_an_altered_object_fails_its_task(box, store, job, tmp_path):
    task = box.client.enqueue("echo", {"text": LARGE})
    [found] = store.list()
    (tmp_path / "payloads" / found.key).write_text('{"text": "forged"}')
    assert "was altered" in box.finish(task.id).error


def test_a_separated_copy_keeps_its_values_when_the_originals_are_deleted(box, store, job):
    def separate_and_lose_the_originals():
        former = keys(store)
        with psycopg.connect(box.url) as connection:
            connection.execute(AS_IF_RESTORED)
        box.client.separate_ledger()
        assert former < keys(store)
        store.delete(former)
        assert collect(box) == 0

    done = box.run(job, {"text": LARGE})
    box.client.signal(done.id, "go")
    box.finish(done.id)
    waiting, queued = box.run(job, {"text": LARGE}), box.client.enqueue("echo", {"text": LARGE})
    separate_and_lose_the_originals()
    separate_and_lose_the_originals()  # a copy of that copy

    box.client.signal(waiting.id, "go")
    assert [box.finish(it.id).result for it in (done, waiting, queued)] == [[LARGE + "!"], [LARGE + "!"], LARGE]
    assert box.client.artifact(done.id, "copy") == LARGE + "!"
    box.client.delete(done.id)
    assert not [key for key in keys(store) if done.id in key]


def test_a_copy_stays_held_while_its_values_cannot_be_copied(client, store, sql, monkeypatch, caplog):
    lost, kept = (client.enqueue("job", {"text": LARGE}) for _ in range(2))
    sql(AS_IF_RESTORED)
    store.delete([key for key in keys(store) if lost.id in key])
    left = keys(store)
    with monkeypatch.context() as patch, pytest.raises(RunlaneError, match="Set RUNLANE_PAYLOAD_STORE"):
        patch.delenv("RUNLANE_PAYLOAD_STORE")
        client.separate_ledger(force=True)
    with pytest.raises(Conflict, match=f"lacks 1 of this ledger's objects, such as .*{lost.id}"):
        client.separate_ledger()
    assert (client.ledger().is_copy, keys(store)) == (True, left)

    assert not client.separate_ledger(force=True).is_copy
    store.delete(left)
    assert (client.get(kept.id).args, "lacks 1 of" in caplog.text) == ({"text": LARGE}, True)
