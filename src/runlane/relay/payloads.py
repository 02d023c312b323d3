"""Keeps large values out of the ledger, in the store that `RUNLANE_PAYLOAD_STORE` names.

An object is written before the row that points to it, under a key that no other write shares. So a row never points at
nothing, and a former owner can only add an orphan, which `collect_orphans` removes.

A ledger that was separated from its original has that one's keys in its older rows, and a copy of each such object
under the same name in its own folder.
"""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable
from datetime import timedelta
from functools import cache, partial
from itertools import islice

from runlane.ledger.ops import Blocking, Op
from runlane.ledger.tasks import pointers
from runlane.relay.objects import MAX_OBJECT_BYTES, ObjectLost, ObjectStore
from runlane.schemas.errors import RunlaneError
from runlane.schemas.ids import new_id
from runlane.schemas.values import MAX_BYTES

LARGE_BYTES = 256 * 1024
ORPHAN_AGE = timedelta(days=1)  # an object's row may still be in an application's open transaction

_PAGE = 1000
_OURS = re.compile(r"\w+/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})/")


class NoStore(RunlaneError):
    """A value is in a payload store, and this process has none."""


class Payloads:
    def __init__(self, url: str | None) -> None:
        self._store = ObjectStore(url) if url else None
        self.is_set = bool(url)
        self.limit = MAX_OBJECT_BYTES if url else MAX_BYTES

    def takes(self, content: str | bytes) -> bool:
        if self._store is None or len(content) * 4 <= LARGE_BYTES:
            return False
        return len(content) > LARGE_BYTES or (isinstance(content, str) and len(content.encode()) > LARGE_BYTES)

    def put(self, task_id: str, content: bytes) -> Op[str]:
        folder = f"{(yield from pointers.identity())}/{task_id}/{new_id()}"
        return str((yield Blocking(partial(self._required().put, folder, content))))

    def get(self, key: str) -> Op[bytes]:
        try:
            content: bytes = yield Blocking(partial(self._required().get, key))
        except ObjectLost:
            if (own := _within((yield from pointers.identity()), key)) == key:
                raise
            content = yield Blocking(partial(self._required().get, own))
        return content

    def copy_to(self, folder: str, keys: Iterable[str]) -> Op[list[str]]:
        """Copies these objects for the ledger of that id. Gives the keys of those that are lost."""
        lost = []
        for key in keys:
            try:
                content = yield from self.get(key)
            except ObjectLost:
                lost.append(key)
            else:
                yield Blocking(partial(self._required().put, _within(folder, key).rpartition("/")[0], content))
        return lost

    def delete_folder(self, folder: str) -> Op[None]:
        store = self._required()
        yield Blocking(partial(store.delete, (it.key for it in store.list(folder))))

    def stow(self, task_id: str, text: str, *, comparable: bool = False) -> Op[str]:
        """What the ledger should store for this JSON text: itself, or a pointer."""
        if not self.takes(text):
            return text
        content = text.encode()
        same = (yield Blocking(partial(_digest_in_key_order, text))) if comparable else None
        return pointers.pointer((yield from self.put(task_id, content)), len(content), same)

    def fetch(self, stored: str) -> Op[str]:
        """The JSON text that the ledger's text stands for."""
        key = pointers.key_of(stored)
        return stored if key is None else (yield from self.get(key)).decode()

    def delete_of(self, task_ids: Collection[str]) -> Op[None]:
        """Deletes this ledger's objects of these tasks."""
        if not (folder := (yield from pointers.own_folder())):
            return
        store = self._required()
        places = [f"{folder}/{id}" for id in task_ids] if len(task_ids) < _PAGE else [folder]  # in fewer requests
        keys = (it.key for place in places for it in store.list(place) if it.key.split("/")[1] in task_ids)
        yield Blocking(partial(store.delete, keys))

    def collect_orphans(self, older_than: timedelta = ORPHAN_AGE) -> Op[int]:
        """Deletes this ledger's objects that no row points to, such as those of pruned tasks. Gives their number."""
        if self._store is None or not (folder := (yield from pointers.own_folder())):
            return 0
        found = self._store.list(folder)
        old = (stored.key for stored in found if stored.age >= older_than and _OURS.match(stored.key))
        deleted = 0
        while keys := (yield Blocking(lambda: list(islice(old, _PAGE)))):
            needed = yield from pointers.referenced(list({key.split("/")[1] for key in keys}))
            orphans = set(keys) - {_within(folder, key) for key in needed}
            yield Blocking(partial(self._store.delete, orphans))
            deleted += len(orphans)
        return deleted

    def _required(self) -> ObjectStore:
        if self._store is None:
            raise NoStore("This value is in a payload store. Set RUNLANE_PAYLOAD_STORE as it is set for the others.")
        return self._store


def configured() -> Payloads:
    return _for_setting(os.environ.get("RUNLANE_PAYLOAD_STORE"))


_for_setting = cache(Payloads)


def _within(folder: str, key: str) -> str:
    return f"{folder}/{key.partition('/')[2]}"


def _digest_in_key_order(text: str) -> str:
    return hashlib.sha256(json.dumps(json.loads(text), sort_keys=True).encode()).hexdigest()
