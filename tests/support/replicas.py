"""Servers that are run as an operator would: a primary on loopback, its streaming standbys, and physical copies."""

import os
import signal
import socket
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg

from runlane.embedded import binaries
from runlane.embedded.system_account import SystemAccount
from runlane.ledger.migrate import migrate
from tests.support.waiting import until


@contextmanager
def primary(*, migrated=True, durable=False):
    """A new server. It and all that are made from it end with the block."""
    with ExitStack() as stack:
        server = Server(stack)
        server.run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        with (server.data / "postgresql.conf").open("a") as settings:
            settings.write("max_connections = 300\n" if durable else "fsync = off\nshared_buffers = 32MB\n")
        server.start()
        if migrated:
            migrate(server.url)
        yield server


def url_of(*servers):
    """One URL that lists them all."""
    return f"postgresql://postgres@{','.join(f'127.0.0.1:{server.port}' for server in servers)}/postgres"


class Server:
    def __init__(self, stack):
        self._stack = stack
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="runlane-server-")))
        self.data = folder / "data"
        self._account = SystemAccount.for_data(self.data)
        self._account.give(folder)
        self.programs = binaries.choose(self.data, self._account)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = url_of(self)
        stack.callback(self.stop)

    def start(self, socket_directory=""):
        options = f"-p {self.port} -h 127.0.0.1 -c unix_socket_directories={socket_directory}"
        self.run("pg_ctl", "start", "--log", self.data.with_name("log"), "--options", options)
        return self

    def stop(self, mode="immediate"):
        """By default, as in a crash."""
        if (self.data / "postmaster.pid").exists():
            self.run("pg_ctl", "stop", "--mode", mode)

    def kill(self):
        """The other processes then end by themselves, and none may be left when it starts again."""
        lock = self.data / "postmaster.pid"
        pid = int(lock.read_text().partition("\n")[0])
        os.kill(pid, signal.SIGKILL)
        until(lambda: not any(_works_in(process, self.data) for process in Path("/proc").glob("[0-9]*")), "it to end")
        lock.unlink()  # where nothing reaps the dead process, it would seem to hold this still

    def copy(self):
        """A base backup taken now, and started as a primary on another port."""
        return self._backup().start()

    def standby(self, *, synchronous=False):
        standby = self._backup("--write-recovery-conf").start()
        if synchronous:
            self.set(synchronous_standby_names="*")
        state = [("streaming", "sync" if synchronous else "async")]
        until(lambda: self.sql("SELECT state, sync_state FROM pg_stat_replication") == state, "the standby to stream")
        return standby

    def catch_up(self, primary):
        [(written,)] = primary.sql("SELECT pg_current_wal_lsn()::text")
        until(lambda: self.sql("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", written)[0][0], "the standby to replay")

    def stop_streaming(self):
        """The standby stays up, and misses all that its primary does from now on."""
        self.set(primary_conninfo="")
        until(lambda: not self.sql("SELECT FROM pg_stat_wal_receiver"), "the standby to stop streaming")

    def promote(self):
        assert self.sql("SELECT pg_promote()") == [(True,)]

    def set(self, **settings):
        for name, value in settings.items():
            self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")

    def sql(self, statement, *params):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, params or None)
            return cursor.fetchall() if cursor.description is not None else None

    def run(self, program, *arguments):
        """Runs one of PostgreSQL's programs on this server's data."""
        done = self._account.run([self.programs / program, *arguments, "-D", self.data])
        assert done.returncode == 0, done.stdout

    def _backup(self, *options):
        backup = Server(self._stack)
        backup.run("pg_basebackup", "--dbname", self.url, "--checkpoint=fast", "--no-sync", "--no-manifest", *options)
        return backup


def _works_in(process, data):
    with suppress(OSError):
        return (process / "cwd").readlink() == data
    return False
