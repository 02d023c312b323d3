import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from runlane.relay.objects import MAX_OBJECT_BYTES, ObjectStore
from runlane.schemas.errors import InvalidInput, Unavailable
from tests.relay.object_store_promises import ObjectStorePromises


@pytest.fixture
def root(tmp_path):
    return tmp_path / "größe 100%" / "payloads"


@pytest.fixture
def store(root):
    return ObjectStore(root.as_uri())


@pytest.fixture
def tamper(root):
    return lambda key, data: (root / key).write_bytes(data)


class TestDirectory(ObjectStorePromises):
    pass


def test_an_age_counts_from_the_put(store, root):
    key = store.put("task", b"value")
    os.utime(root / key, (time.time() - 7200,) * 2)
    [found] = store.list()
    assert timedelta(hours=2) <= found.age < timedelta(hours=3)


def test_a_put_reaches_the_disk_before_it_returns(store, root, monkeypatch):
    flushed = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
    key = store.put("a/b", b"value")
    assert flushed == {(root / path).stat().st_ino for path in (key, "a/b", "a", ".")}


def test_a_directory_that_is_gone_is_an_outage_and_not_a_lost_object(store, root):
    key = store.put("task", b"value")
    shutil.rmtree(root)
    for call in (lambda: store.get(key), lambda: store.put("task", b"more"), lambda: ObjectStore(store.url).get(key)):
        with pytest.raises(Unavailable, match="not a directory on this machine"):
            call()


def test_a_file_in_place_of_the_directory_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match="cannot be used"):
        ObjectStore(f"file://{tmp_path}/file").put("task", b"value")


def test_deleting_leaves_no_empty_folders(store, root):
    store.delete([store.put("a/b", b"value")])
    assert list(root.iterdir()) == []


def test_deleting_in_a_folder_does_not_disturb_a_put_beside_it(store):
    def churn(worker):
        for number in range(100):
            key = store.put("tenant/task", f"{worker} {number}".encode())
            store.delete([key])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))
    assert list(store.list()) == []


def test_a_value_past_the_limit_is_refused_before_anything_is_written(store, root):
    with pytest.raises(InvalidInput, match="256 MiB"):
        store.put("task", bytes(MAX_OBJECT_BYTES + 1))
    assert not root.exists()


@pytest.mark.parametrize("name", ["", "..", "../a", "/a", "a/", "a//b", "a b", "é", "a\n", "a" * 129, "a/b/c/d/e"])
def test_a_key_cannot_leave_the_store(store, name):
    key = f"{name}/{'0' * 64}"
    for call in (
        lambda: store.put(name, b"value"),
        lambda: list(store.list(name)),
        lambda: store.get(key),
        lambda: store.delete([key]),
    ):
        with pytest.raises(InvalidInput):
            call()


@pytest.mark.parametrize("spelling", ["file://{}", " file://{}/\r\n", "FILE://localhost{}"])
def test_an_address_may_be_typed_in_the_usual_ways(tmp_path, spelling):
    key = ObjectStore(spelling.format(tmp_path / "my payloads")).put("task", b"value")
    assert (tmp_path / "my payloads" / key).read_bytes() == b"value"


@pytest.mark.parametrize(
    "url", ["", "/dir", "file://dir", "file:///a%00", "s3://", "s3://b/../c", "s3://me:hunter2@b/p", "s3://b?k=hunter2"]
)
def test_a_bad_address_is_refused_without_quoting_it(url):
    with pytest.raises(InvalidInput, match="RUNLANE_PAYLOAD_STORE must be") as refusal:
        ObjectStore(url)
    assert "hunter2" not in str(refusal.value)


def test_a_missing_extra_is_one_sentence(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(Unavailable, match=r"pip install 'runlane\[payloads\]'"):
        ObjectStore(root.as_uri())
