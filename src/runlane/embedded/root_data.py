"""Root's data, when the server's account cannot reach the home. No directory is ever opened up to let it in.

Each such home has a store named after its identity. The home records the store and the store records the home, which
tells a home that was moved from one that was copied.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from runlane.embedded.files import make_passable, read_path, write_path
from runlane.embedded.home import Home
from runlane.embedded.system_account import SystemAccount
from runlane.schemas.errors import Unavailable

STORES = Path("/var/lib/runlane")


def reachable_directory(name: str, account: SystemAccount) -> Path:
    directory = STORES / name
    with suppress(OSError):
        make_passable(STORES)
        make_passable(directory)
    if not account.can_reach(directory):
        raise Unavailable(
            f"PostgreSQL runs as {account.name} in place of root and needs files under {STORES}, which root cannot "
            "write or that account cannot enter; fix that directory, run as another user, or set RUNLANE_DATABASE_URL."
        )
    return directory


def make_store(home: Home, account: SystemAccount, *, durable: bool) -> Path:
    """Make the home's store, and give the path for its data."""
    _sweep_throwaways()
    store = reachable_directory(home.identity, account)
    write_path(store / "home-location", home.path)
    if not durable:
        (store / "throwaway").touch(0o600)
    return store / "data"


def claim_store(home: Home) -> None:
    """Check that the data the home records is there and is its own, following the home if it was moved."""
    store = home.data.parent
    if not home.data.exists():
        raise Unavailable(
            f"The embedded database of {home.path} was kept in {home.data}, which is gone; "
            f"restore it, or delete {home.directory} to begin with an empty database."
        )
    owner = _owner(store)
    if owner is None:
        write_path(store / "home-location", home.path)
    elif not owner.samefile(home.path):
        raise Unavailable(
            f"{home.path} is a copy of {owner}, whose data in {home.data} was not copied with it; "
            f"use the original, or delete {home.directory} to begin with an empty database."
        )


def store_of(home: Home) -> Path | None:
    """The store that bears the home's identity, if there is one."""
    if not home.identity_record.exists() or not home.identity.isalnum():
        return None
    store = STORES / home.identity
    return store if os.geteuid() == 0 and store.exists() else None


def delete_store(store: Path, home: Home) -> None:
    """Delete it, unless it belongs to another home, of which this one is a copy or the former place."""
    if store.exists() and _owner(store) in (None, home.path):
        shutil.rmtree(store)


def _owner(store: Path) -> Path | None:
    """The home that the store records, if that home is still there."""
    with suppress(FileNotFoundError, NotADirectoryError):
        home = Home(read_path(store / "home-location"))
        if home.identity == store.name:
            return home.path
    return None


def _sweep_throwaways() -> None:
    """A killed test run discards nothing. Durable data is never swept: its home may only be moved or unmounted."""
    for marker in STORES.glob("*/throwaway"):
        if _owner(marker.parent) is None:
            shutil.rmtree(marker.parent, ignore_errors=True)
