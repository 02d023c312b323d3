"""What every object store promises. A subclass runs these on the `store` fixture, which `tamper` goes behind."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from runlane.relay.objects import ObjectLost


class ObjectStorePromises:
    @pytest.mark.parametrize("data", [b"", b"\x00\xff", bytes(range(256)) * 30_000], ids=["empty", "binary", "7MB"])
    def test_an_object_comes_back_from_a_key_that_ends_in_its_digest(self, store, data):
        key = store.put("task/1", data)
        assert key == f"task/1/{hashlib.sha256(data).hexdigest()}"
        assert store.get(key) == data
        assert type(store.get(key)) is bytes

    def test_a_former_owner_cannot_replace_an_object(self, store):
        current, former = store.put("task", b"current"), store.put("task", b"former")
        assert (store.get(current), store.get(former)) == (b"current", b"former")

    def test_racing_puts_of_one_value_leave_one_object(self, store):
        with ThreadPoolExecutor(8) as pool:
            keys = set(pool.map(lambda _: store.put("task", b"same" * 1000), range(16)))
        assert [found.key for found in store.list()] == list(keys)

    def test_a_missing_object_is_named(self, store):
        key = store.put("task", b"value")
        store.delete([key])
        with pytest.raises(ObjectLost, match=f"{key} is missing"):
            store.get(key)

    @pytest.mark.parametrize("altered", [b"valuE", b"val", b""])
    def test_an_altered_object_is_not_read_until_it_is_put_again(self, store, tamper, altered):
        key = store.put("task", b"value")
        tamper(key, altered)
        with pytest.raises(ObjectLost, match="was altered"):
            store.get(key)
        assert store.get(store.put("task", b"value")) == b"value"

    def test_a_listing_has_sizes_and_ages_and_only_our_objects(self, store, tamper):
        assert list(store.list()) == []
        keys = [store.put("a", b"1"), store.put("a/b", b"22"), store.put("ab", b"333")]
        tamper("a/notes.txt", b"someone else's")
        assert {found.key: found.size for found in store.list()} == dict(zip(keys, (1, 2, 3), strict=True))
        assert {found.key for found in store.list("a")} == set(keys[:2])
        assert list(store.list("nothing")) == []
        assert all(timedelta() <= found.age < timedelta(minutes=5) for found in store.list())

    def test_deleting_removes_only_what_is_named_and_can_be_repeated(self, store):
        first, second, kept = (store.put("task", data) for data in (b"1", b"2", b"3"))
        store.delete([])
        store.delete([first])
        store.delete([first, second])
        assert [found.key for found in store.list()] == [kept]
