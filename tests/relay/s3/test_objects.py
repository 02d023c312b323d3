import socket

import pytest

from runlane.relay.objects import MAX_OBJECT_BYTES, ObjectStore, StoreRefused
from runlane.schemas.errors import Unavailable
from tests.relay.object_store_promises import ObjectStorePromises

pytestmark = pytest.mark.s3


@pytest.fixture
def store(store_url):
    return ObjectStore(store_url)


@pytest.fixture
def tamper(seaweed, prefix):
    return lambda key, data: seaweed.bucket.put(f"{prefix}/{key}", data)


class TestS3(ObjectStorePromises):
    pass


def every_call_fails(url, key, match, kind=Unavailable):
    store = ObjectStore(url)
    for call in (
        lambda: store.put("task", b"value"),
        lambda: store.get(key),
        lambda: list(store.list()),
        lambda: store.delete([key]),
    ):
        with pytest.raises(kind, match=match) as outage:
            call()
        assert "\n" not in str(outage.value)
        assert "-secret" not in str(outage.value)


def test_the_largest_object_comes_back(store):
    data = b"0123456789abcdef" * (MAX_OBJECT_BYTES // 16)
    assert bool(store.get(store.put("task", data)) == data)


def test_a_listing_and_a_delete_go_past_one_page(store):
    keys = {store.put("task", str(number).encode()) for number in range(1010)}
    assert {found.key for found in store.list()} == keys
    store.delete(keys)
    assert list(store.list()) == []


def test_a_store_sees_nothing_under_a_neighbouring_prefix(store, store_url):
    key = store.put("task", b"value")
    ObjectStore(f"{store_url}-other").put("task", b"other")
    assert [found.key for found in ObjectStore(f"{store_url}/").list()] == [key]


def test_a_prefix_may_hold_spaces_and_accents(store_url):
    store = ObjectStore(f"{store_url}/größe 1")
    key = store.put("task", b"value")
    assert [found.key for found in store.list()] == [key]
    assert store.get(key) == b"value"


def test_a_missing_bucket_is_an_outage_and_not_a_lost_object():
    with pytest.raises(Unavailable, match="NoSuchBucket"):
        ObjectStore("s3://no-such-bucket/prefix").get(f"task/{'0' * 64}")


def test_a_wrong_secret_is_a_refusal(store, store_url, monkeypatch):
    key = store.put("task", b"value")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    every_call_fails(store_url, key, "SignatureDoesNotMatch", StoreRefused)


def test_plain_http_must_be_asked_for(store_url, monkeypatch):
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    every_call_fails(store_url, f"task/{'0' * 64}", "AWS_ALLOW_HTTP")


def test_an_endpoint_without_a_scheme_is_explained(seaweed, store_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", seaweed.endpoint.removeprefix("http://"))
    every_call_fails(store_url, f"task/{'0' * 64}", "AWS_ENDPOINT_URL")


def test_a_server_that_is_down_is_an_outage(store_url, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        every_call_fails(store_url, f"task/{'0' * 64}", "cannot be used")
