"""Where the embedded database's files are: everything is under `postgres/` in the home, or named there."""

import hashlib
import os
import secrets
from pathlib import Path

from runlane.embedded.files import hide_from_git, make_passable, read_path, write_atomically
from runlane.embedded.system_account import user_name
from runlane.schemas.errors import Unavailable

PORT = 5432  # only names the socket file; no port is opened
LONGEST_HOME = 800  # bytes; PostgreSQL cuts its own paths off at 1,024
LONGEST_SOCKET_DIRECTORY = 89  # bytes; with the socket's name, the 103 that macOS allows (Linux allows 107)
# Not TMPDIR: that can be long, and can differ between two commands that share a home.
SHORT_DIRECTORY = Path("/tmp")


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.directory = path / "postgres"
        self.join_lock = self.directory / "turn.lock"  # held by the one process that is joining or leaving
        self.users_lock = self.directory / "users.lock"  # shared by all who use the server
        self.server_lock = self.directory / "server.lock"  # held until the supervisor and all of the server have gone
        self.log = self.directory / "server.log"
        self.identity_record = self.directory / "identity"
        self.data_record = self.directory / "data-location"  # only when the data is kept elsewhere
        self.binaries_record = self.directory / "binaries-location"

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

    def socket_directory(self, data: Path) -> Path:
        """Beside the data if it can be, and the same after every restart, so that a URL stays good."""
        digest = hashlib.sha256(self.identity.encode() + os.fsencode(self.path)).hexdigest()
        beside = data.with_name(f"runlane-{digest[:8]}")
        # libpq reads a comma as a list of hosts, and a URL cannot carry bytes that are not text.
        if (
            len(os.fsencode(beside)) <= LONGEST_SOCKET_DIRECTORY
            and "," not in str(beside)
            and str(beside).isprintable()
        ):
            return beside
        return SHORT_DIRECTORY / f"runlane-{digest[:24]}"
