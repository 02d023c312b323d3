import json

import pytest

from runlane import Unavailable
from runlane.relay import payloads
from tests.workers.payload_promises import *  # noqa: F403
from tests.workers.payload_promises import LARGE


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
