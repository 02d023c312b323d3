"""Bringing a home's server up, and telling whether it is."""

import json
import os
import stat
import subprocess
import sys
import time
from contextlib import closing, suppress
from enum import Enum, auto
from pathlib import Path
from urllib.parse import quote

from runlane.embedded import binaries, supervisor
from runlane.embedded.cluster import SUPERUSER, output_tail
from runlane.embedded.files import open_private, write_path
from runlane.embedded.home import PORT, Home
from runlane.embedded.locks import LockFile
from runlane.embedded.system_account import SystemAccount, clean_environment
from runlane.schemas.errors import Unavailable

MAX_CONNECTIONS = 300
SILENCE_SECONDS = 60
LARGEST_LOG = 4 * 2**20


class Status(Enum):
    READY = auto()
    RECOVERING = auto()
    DOWN = auto()


def url_of(home: Home) -> str:
    host = quote(os.fsencode(home.socket_directory(home.data)))
    url = f"postgresql://{SUPERUSER}@/postgres?host={host}&port={PORT}"
    # libpq would prefer that variable to the socket, and take the ledger to some other server.
    return f"{url}&hostaddr=" if "PGHOSTADDR" in os.environ else url


def ping(url: str) -> Status:
    import psycopg

    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError as refusal:
        reason = str(refusal)  # a failed connection carries no SQLSTATE
        if "FATAL:" not in reason or "is shutting down" in reason or "terminating connection" in reason:
            return Status.DOWN
        if "the database system is" in reason:
            return Status.RECOVERING
        # Any other refusal, such as too many clients, comes from a server that is up.
    return Status.READY


def bring_up(home: Home, *, durable: bool) -> str:
    """Wait for the server, starting it if need be, and give its URL. The caller holds the join lock and is a user."""
    url = url_of(home)
    launched = False
    log_start = 0
    deadline = time.monotonic() + SILENCE_SECONDS
    with closing(LockFile(home.server_lock)) as alive:
        while time.monotonic() < deadline:
            if not alive.is_free():
                status = ping(url)
                if status is Status.READY:
                    return url
                if status is Status.RECOVERING:  # giving up would only make the next start begin it again
                    deadline = time.monotonic() + SILENCE_SECONDS
                time.sleep(0.01)
            elif launched:
                raise Unavailable(
                    f"The embedded PostgreSQL stopped as it started ({_log_since(home, log_start)}); "
                    f"fix what {home.log} reports, or set RUNLANE_DATABASE_URL."
                )
            else:
                log_start = _rotate_log(home)
                launched = _launch(home, url, durable=durable)
    raise Unavailable(
        f"The embedded PostgreSQL gave no answer in {SILENCE_SECONDS} seconds; "
        f"see {home.log}, end the commands that use {home.path}, and try again."
    )


def _launch(home: Home, url: str, *, durable: bool) -> bool:
    """Start a supervisor. False if another got there first, which happens when its launcher was killed."""
    data = home.data
    account = SystemAccount.for_data(data)
    if not account.can_reach(data.parent):
        raise Unavailable(
            f"PostgreSQL runs as {account.name} in place of root and can no longer reach {data}; "
            "move the home to a directory that this account can enter."
        )
    account.give(data)
    programs = binaries.choose(data, account)
    socket_directory = home.socket_directory(data)
    _make_private(socket_directory, account)
    if any(socket_directory.iterdir()) and ping(url) is not Status.DOWN:
        raise Unavailable(f"A PostgreSQL server that runlane did not start is running on {data}; stop it first.")
    write_path(home.binaries_record, programs)

    settings = {
        "listen_addresses": "",
        "port": PORT,
        "unix_socket_directories": '"{}"'.format(str(socket_directory).replace('"', '""')),
        "unix_socket_permissions": "0700",
        "max_connections": MAX_CONNECTIONS,
        "fsync": "on" if durable else "off",
        "lc_messages": "C",  # `ping` reads them
    }
    options = [f"--{name}={value}" for name, value in settings.items()]
    orders = supervisor.Orders(
        command=[str(programs / "postgres"), "-D", str(data), *options],
        uid=account.uid,
        gid=account.gid,
        data=str(data),
        socket_directory=str(socket_directory),
        users_lock=str(home.users_lock),
        server_lock=str(home.server_lock),
    )
    with open(home.log, "ab", opener=open_private) as log:
        # Its own session, streams and directory: it must outlive the caller's terminal and hold none of its pipes.
        status = subprocess.run(
            [sys.executable, "-I", "-S", "-X", "utf8", supervisor.__file__],
            input=json.dumps(orders).encode(),
            stdout=log,
            stderr=log,
            cwd="/",
            env=clean_environment(),
            start_new_session=True,
        ).returncode
    return status != supervisor.ANOTHER_IS_RUNNING


def _make_private(socket_directory: Path, account: SystemAccount) -> None:
    """Whoever reaches the socket is trusted, so a directory that someone else made is never used."""
    with suppress(FileExistsError):
        socket_directory.mkdir(0o700)
    found = socket_directory.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid not in (account.uid, os.geteuid()):
        raise Unavailable(
            f"{socket_directory}, where the embedded database's socket goes, is not a directory of this user's; "
            "remove it and try again."
        )
    account.give(socket_directory)


def _rotate_log(home: Home) -> int:
    """Set a large log aside, and give the position at which the next line will be written."""
    size = home.log.stat().st_size if home.log.exists() else 0
    if size <= LARGEST_LOG:
        return size
    home.log.replace(home.log.with_suffix(".log.old"))
    return 0


def _log_since(home: Home, position: int) -> str:
    return output_tail(home.log.read_bytes()[position:].decode(errors="replace"))
