"""Where the embedded database's files are: everything is under `postgres/` in the home, or named there.

Root's data may lie where the server's account cannot reach, and no directory is ever opened up to let it in. Such a
home keeps its data in a store named after its identity. The home records the store and the store records the home,
which tells a home that was moved from one that was copied.
"""

import hashlib
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from runlane.embedded.files import flush, hide_from_git, make_passable, read_path, write_atomically, write_path
from runlane.embedded.system_account import SystemAccount, user_name
from runlane.schemas.errors import Unavailable

STORES = Path("/var/lib/runlane")
PORT = 5432  # only names the socket file; no port is opened
LONGEST_HOME = 800  # bytes; PostgreSQL cuts its own paths off at 1,024
LONGEST_SOCKET_DIRECTORY = 89  # bytes; with the socket's name, the 103 that macOS allows (Linux allows 107)
# Not TMPDIR: that can be long, and can differ between two commands that share a home.
SHORT_DIRECTORY = Path("/tmp")


class Home:
    def __init__(self, path: Path, *, durable: bool = True) -> None:
        self.path = path
        self.durable = durable
        self.directory = path / "postgres"
        self.join_lock = self.directory / "turn.lock"  # held by the one process that is joining or leaving
        self.users_lock = self.directory / "users.lock"  # shared by all who use the server
        self.server_lock = self.directory / "server.lock"  # held until the supervisor and all of the server have gone
        self.log = self.directory / "server.log"
        self.identity_record = self.directory / "identity"
        self.data_record = self.directory / "data-location"  # only when the data is kept elsewhere
        self.binaries_record = self.directory / "binaries-location"
        self.place_record = self.directory / "home-location"  # where it last held an original ledger

    def prepare(self) -> None:
        if len(os.fsencode(self.path)) > LONGEST_HOME or {"\n", "\r"} & set(str(self.path)):
            raise Unavailable(
                f"PostgreSQL cannot use a home whose path has a line break or more than {LONGEST_HOME} bytes; "
                "set RUNLANE_HOME to another directory."
            )
        make_passable(self.path)
        # A home that holds other things may be someone's project, which must not vanish from git.
        if not self.directory.exists() and not any(self.path.iterdir()):
            hide_from_git(self.path)
        make_passable(self.directory)
        self.check_owner()
        # The join lock is the first file made, so it is there if a rival start has just made any.
        if any(self.directory.iterdir()) and not (self.join_lock.exists() or self.identity_record.exists()):
            raise Unavailable(
                f"{self.directory} holds files that are not runlane's; set RUNLANE_HOME to another directory."
            )

    def check_owner(self) -> None:
        if (owner := self.directory.stat().st_uid) != os.geteuid():
            raise Unavailable(
                f"The embedded database in {self.path} belongs to the user {user_name(owner)}; "
                "run as that user, or set RUNLANE_HOME to another directory."
            )

    def establish(self) -> None:
        """Give a new home a random identity, so that it inherits nothing from a deleted one at the same path."""
        if not self.identity_record.exists():
            hide_from_git(self.directory)
            write_atomically(self.identity_record, secrets.token_hex(8).encode())

    @property
    def identity(self) -> str:
        return self.identity_record.read_text().strip()

    @property
    def data(self) -> Path:
        return read_path(self.data_record) if self.data_record.exists() else self.directory / "data"

    @property
    def upgraded(self) -> Path:
        """Where upgraded data waits while the old is set aside."""
        return self.data.with_name("data.upgraded")

    def finish_upgrade(self) -> None:
        """Also after a crash between the two renames, which must not pass for a home with no data."""
        if self.upgraded.exists() and not self.data.exists():
            self.upgraded.rename(self.data)
            flush(self.data.parent)

    @property
    def is_copy(self) -> bool:
        """Whether the home that it came from is still in its place. If not, it was moved."""
        with suppress(FileNotFoundError, NotADirectoryError):
            former = Home(read_path(self.place_record))
            return former.identity == self.identity and not former.path.samefile(self.path)
        return False

    def record_place(self) -> None:
        if not self.place_record.exists() or read_path(self.place_record) != self.path:
            write_path(self.place_record, self.path)

    @property
    def socket_directory(self) -> Path:
        """Beside the data if it can be, and the same after every restart, so that a URL stays good."""
        digest = hashlib.sha256(self.identity.encode() + os.fsencode(self.path)).hexdigest()
        beside = self.data.with_name(f"runlane-{digest[:8]}")
        # libpq reads a comma as a list of hosts, and a URL cannot carry bytes that are not text.
        plain = "," not in str(beside) and str(beside).isprintable()
        if plain and len(os.fsencode(beside)) <= LONGEST_SOCKET_DIRECTORY:
            return beside
        return SHORT_DIRECTORY / f"runlane-{digest[:24]}"

    @property
    def store(self) -> Path | None:
        """The store that bears this home's identity, if there is one."""
        if os.geteuid() != 0 or not self.identity_record.exists() or not self.identity.isalnum():
            return None
        return STORES / self.identity if (STORES / self.identity).exists() else None

    def make_store(self, account: SystemAccount) -> Path:
        if self.durable and not _on_one_volume(self.directory, STORES):
            raise Unavailable(
                f"PostgreSQL runs as {account.name} in place of root and cannot reach {self.path}, and {STORES} is on "
                "another volume, which a container may lose. Let that account pass through the directories above the "
                "home (`chmod o+x`), mount the volume at a place such as /data, or run as another user."
            )
        # A killed test run discards nothing. Durable data is never swept: its home may only be moved or unmounted.
        for marker in STORES.glob("*/throwaway"):
            if _owner(marker.parent) is None:
                shutil.rmtree(marker.parent, ignore_errors=True)
        store = reachable_directory(self.identity, account)
        write_path(store / "home-location", self.path)
        if not self.durable:
            (store / "throwaway").touch(0o600)
        return store

    def check_data(self) -> None:
        """Check that the data is there and is this home's own. A store follows a home that was moved."""
        afresh = f"or delete {self.directory} to begin with an empty database."
        if self.data_record.exists():
            if not self.data.exists():
                raise Unavailable(
                    f"The embedded database of {self.path} was kept in {self.data}, which is gone; restore it, {afresh}"
                )
            if (owner := _owner(self.data.parent)) is None:
                write_path(self.data.parent / "home-location", self.path)
            elif not owner.samefile(self.path):
                raise Unavailable(
                    f"{self.path} is a copy of {owner}, whose data in {self.data} was not copied with it; "
                    f"use the original, {afresh}"
                )
        if not (self.data / "PG_VERSION").exists():
            raise Unavailable(
                f"{self.data} is not a PostgreSQL data directory, as it has no PG_VERSION; restore it, {afresh}"
            )

    def delete(self, store: Path | None) -> None:
        """The store stays if it belongs to another home, of which this one is a copy or the former place."""
        if store and store.exists() and _owner(store) in (None, self.path):
            shutil.rmtree(store)
        if self.path.exists():
            shutil.rmtree(self.path)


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


def _on_one_volume(*paths: Path) -> bool:
    return len({next(it for it in (path, *path.parents) if it.exists()).stat().st_dev for path in paths}) == 1


def _owner(store: Path) -> Path | None:
    """The home that the store records, if that home is still there."""
    with suppress(FileNotFoundError, NotADirectoryError):
        home = Home(read_path(store / "home-location"))
        if home.identity == store.name:
            return home.path
    return None
