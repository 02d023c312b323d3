"""Root lends the server another account, and opens no directory to it."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from runlane.embedded import EmbeddedPostgres
from runlane.schemas.errors import Unavailable
from tests.embedded.support import as_root, ask, has_table

pytestmark = [pytest.mark.processes, as_root]


def test_a_home_within_reach_holds_its_own_data(server):
    server.start()

    assert server.data.is_relative_to(server.home)
    assert server.data.stat().st_uid != 0


def test_data_kept_elsewhere_is_announced_and_belongs_to_one_home(place, embedded, caplog):
    place.chmod(0o700)
    first = embedded(place / "home", durable=True)
    ask(first.start(), "CREATE TABLE kept ()")
    data = first.data
    first.close()
    assert f"its data is kept in {data}" in caplog.text
    assert stat.S_IMODE(place.stat().st_mode) == 0o700

    moved = embedded(first.home.rename(place / "moved"))
    assert has_table(moved.start(), "kept")

    copy = embedded(shutil.copytree(moved.home, place / "copy"))
    with pytest.raises(Unavailable, match="is a copy of"):
        copy.start()
    copy.discard()
    first.discard()
    moved.close()
    assert has_table(moved.start(), "kept")

    moved.close()
    shutil.rmtree(data.parent)  # as when a container is replaced and only the home was a volume
    with pytest.raises(Unavailable, match="which is gone"):
        moved.start()


def test_only_throwaway_data_is_swept_up_after_its_home_is_deleted(place, embedded):
    place.chmod(0o700)
    with embedded(place / "a", durable=True) as durable, embedded(place / "b") as throwaway:
        kept, swept = durable.data, throwaway.data
    shutil.rmtree(durable.home)
    shutil.rmtree(throwaway.home)
    embedded(place / "c").start()

    assert kept.exists()
    assert not swept.exists()


def test_a_home_that_root_copied_starts_with_its_data(server, place, embedded):
    with server:
        ask(server.url, "CREATE TABLE copied ()")
    copy = embedded(shutil.copytree(server.home, place / "copy"))  # every file is now root's

    assert has_table(copy.start(), "copied")
    assert copy.url != server.start()


def test_root_leaves_another_users_home_to_that_user(place):
    (place / "postgres").mkdir()
    os.chown(place / "postgres", 54321, 54321)

    with pytest.raises(Unavailable, match="belongs to the user 54321"):
        EmbeddedPostgres(place).start()
    assert not any((place / "postgres").iterdir())


@as_root
def test_data_is_never_kept_on_another_volume_than_its_home(embedded):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as volume:  # closed to all but root
        server = embedded(Path(volume, "home"), durable=True)
        with pytest.raises(Unavailable, match="another volume"):
            server.start()
        os.chmod(volume, 0o711)
        assert server.start()
        assert server.data.is_relative_to(volume)
        server.close()
