"""One process's use of the server that all users of a home share.

Each user holds a shared lock, and a detached supervisor stops the server when it gets that lock to itself. Users join
and leave one at a time, under the join lock, so only one starts the server and exactly one knows that it was the last.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from runlane.embedded import binaries, launch, supervisor, upgrade
from runlane.embedded.files import LockFile, read_path
from runlane.embedded.home import Home
from runlane.embedded.system_account import SystemAccount
from runlane.schemas.errors import Unavailable

JOIN_SECONDS = 120
STOP_SECONDS = supervisor.FAST_SHUTDOWN_SECONDS + supervisor.IMMEDIATE_SHUTDOWN_SECONDS + 5


@dataclass
class _Membership:
    users: LockFile
    server: LockFile  # never held here; open so that the stop can be awaited even after the home is deleted
    url: str | None = None


class EmbeddedPostgres:
    """The PostgreSQL server of one home directory. `durable=False` turns fsync off, for throwaway databases."""

    def __init__(self, home: Path, *, durable: bool = True) -> None:
        self.home = Path(os.path.realpath(os.path.expanduser(home)))  # now, so a later chdir changes nothing
        self._files = Home(self.home, durable=durable)
        self._mutex = threading.RLock()
        self._membership: _Membership | None = None
        self._store: Path | None = None  # remembered, as the home may be deleted before `discard`

    def start(self) -> str:
        """Join the server, starting it if it is not running, and give its URL. Call it again to revive a dead one."""
        if sys.platform == "win32":
            raise Unavailable("The embedded database does not run on Windows; set RUNLANE_DATABASE_URL.")
        with self._mutex, self._explaining_file_errors():
            if self._membership and not self._is_in_place(self._membership):
                self.close()
            if self._membership and launch.ping(self.url) == "ready":
                return self.url
            newcomer = self._membership is None
            try:
                return self._join()
            except BaseException:
                if newcomer:
                    self.close()
                raise

    def close(self) -> None:
        """Leave. The last user to leave waits until the server has stopped."""
        with self._mutex:
            membership, self._membership = self._membership, None
            if membership is None:
                return
            with closing(membership.server) as server, closing(membership.users) as users:
                if not self._is_in_place(membership):  # the supervisor stops the server of a home that is gone
                    users.close()
                    server.is_free(within=STOP_SECONDS)
                    return
                with suppress(Unavailable, FileNotFoundError), self._join_lock():
                    users.close()
                    with closing(LockFile(self._files.users_lock)) as others:
                        # Either nobody holds the lock, or the supervisor has it, which alone shuts out a sharer.
                        was_last = others.is_free() or not others.is_free(shared=True)
                    if was_last:
                        server.is_free(within=STOP_SECONDS)

    def discard(self) -> None:
        """Leave, then delete the home and any data kept elsewhere for it. Other users lose the server."""
        with self._mutex, self._explaining_file_errors():
            self.close()
            if self._files.server_lock.exists():
                self._files.check_owner()
                self._store = self._files.store
                with self._join_lock(), closing(LockFile(self._files.server_lock)) as alive:
                    self._files.users_lock.unlink(missing_ok=True)  # the supervisor's sign that the home is gone
                    alive.is_free(within=STOP_SECONDS)
            self._files.delete(self._store)

    def upgrade(self, former: Path | None = None) -> Path:
        """Move the data to a newer PostgreSQL, and give where the old data is kept. `former` has the old programs."""
        files = self._files
        with self._mutex, self._explaining_file_errors():
            if not files.identity_record.exists():
                raise Unavailable(f"There is no embedded database in {self.home}; set RUNLANE_HOME to its home.")
            files.check_owner()
            with self._join_lock() as lock, closing(LockFile(files.server_lock)) as alive:
                if not alive.is_free():
                    raise Unavailable(f"The embedded database in {self.home} is in use; end its commands first.")
                files.finish_upgrade()
                files.check_data()
                return upgrade.upgrade(files, lock, former)

    @property
    def is_copy(self) -> bool:
        return self._files.is_copy

    def record_place(self) -> None:
        """From now on, a home elsewhere with this one's identity is a copy while this one stays."""
        with self._explaining_file_errors(), self._join_lock():
            self._files.record_place()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        """What `start` gave. It stays the same when the server restarts."""
        membership = self._membership
        if membership is None or membership.url is None:
            raise Unavailable(f"The embedded database in {self.home} has not been started; call start() first.")
        return membership.url

    @property
    def pid(self) -> int:
        """The process id of the server, as of its latest start."""
        try:
            return int((self.data / "postmaster.pid").read_bytes().partition(b"\n")[0])
        except (FileNotFoundError, ValueError):
            raise Unavailable(f"The embedded database in {self.home} is not running; call start() first.") from None

    @property
    def binaries(self) -> Path:
        """The directory of the programs that the server was last started from."""
        with self._explaining_file_errors():
            return read_path(self._files.binaries_record)

    @property
    def data(self) -> Path:
        """The data directory. For root it may lie outside the home."""
        return self._files.data

    def _is_in_place(self, membership: _Membership) -> bool:
        return supervisor.is_in_place(membership.users.descriptor, str(self._files.users_lock))

    def _join(self) -> str:
        files = self._files
        files.prepare()
        with self._join_lock() as lock:
            files.establish()
            if self._membership is None:
                self._membership = _Membership(LockFile(files.users_lock), LockFile(files.server_lock))
                # Before looking for a server: one that is up after this stays up.
                if not self._membership.users.take(shared=True, within=STOP_SECONDS):
                    raise Unavailable(f"The embedded PostgreSQL is still stopping; see {files.log}, and try again.")
            files.finish_upgrade()
            if not (files.data_record.exists() or files.data.exists()):
                launch.create_data(files, lock)
            files.check_data()
            self._store = files.store
            if os.environ.get(binaries.SETTING) and not self._membership.server.is_free():
                binaries.choose(files.data, SystemAccount.for_data(files.data))  # a wrong setting fails a joiner too
            with closing(LockFile(files.server_lock)) as alive:  # not the membership's, which a forked child shares
                self._membership.url = launch.bring_up(files, alive)
            return self._membership.url

    @contextmanager
    def _join_lock(self) -> Iterator[LockFile]:
        with closing(LockFile(self._files.join_lock)) as lock:
            if not lock.take(within=JOIN_SECONDS):
                raise Unavailable(
                    f"Another command has been starting or stopping the embedded database in {self.home} "
                    f"for {JOIN_SECONDS} seconds; let it finish or end it, and try again."
                )
            try:
                yield lock
            finally:
                lock.release()

    @contextmanager
    def _explaining_file_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"The embedded database cannot use {error.filename or self.home} ({error.strerror or error}); "
                "set RUNLANE_HOME to a directory that you can write, or set RUNLANE_DATABASE_URL."
            ) from error
