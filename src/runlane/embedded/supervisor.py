"""The detached process that runs the server and stops it once its last user has gone.

It is run as a script and imports only the standard library, so that it starts quickly and stays small. It ends when the
server does, for whatever reason; starting another is the next user's job.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

ANOTHER_IS_RUNNING = 3  # exit status
FAST_SHUTDOWN_SECONDS = 30
IMMEDIATE_SHUTDOWN_SECONDS = 10
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class Orders(TypedDict):
    command: list[str]
    switch: dict[str, Any]  # see `SystemAccount.switch`
    data: str
    socket_directory: str
    users_lock: str
    server_lock: str


def main(orders: Orders) -> int:
    import fcntl

    users = os.open(orders["users_lock"], os.O_RDWR)
    alive = os.open(orders["server_lock"], os.O_RDWR)
    try:
        fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return ANOTHER_IS_RUNNING
    clear_stale_files(Path(orders["data"]), Path(orders["socket_directory"]))
    if os.fork():
        return 0  # the launcher has no child left to reap, and knows that the lock is taken

    finished = threading.Event()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for request in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # From a thread, because the interrupted code may hold the event's own lock.
        signal.signal(request, lambda *_: threading.Thread(target=finished.set).start())
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    server = subprocess.Popen(
        orders["command"],
        pass_fds=[alive],  # every server process inherits the lock, so a free lock proves that all have gone
        start_new_session=True,
        preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGINT),  # no orphan even if this process dies
        **orders["switch"],
    )

    def finish_after(wait: Callable[[], object]) -> None:
        wait()
        finished.set()

    # The users' lock is kept to the end, so a newcomer waits until the stop is complete.
    for wait in (lambda: fcntl.flock(users, fcntl.LOCK_EX), server.wait):
        threading.Thread(target=finish_after, args=[wait], daemon=True).start()
    while not finished.wait(0.5) and is_in_place(users, orders["users_lock"]):
        pass
    _stop(server)
    _end_stragglers()
    with suppress(OSError):
        _remove_socket(Path(orders["socket_directory"]))
        os.rmdir(orders["socket_directory"])
    return 0


def _stop(server: subprocess.Popen[bytes]) -> None:
    # Never SIGTERM, which waits for every client to leave.
    for request, seconds in ((signal.SIGINT, FAST_SHUTDOWN_SECONDS), (signal.SIGQUIT, IMMEDIATE_SHUTDOWN_SECONDS)):
        server.send_signal(request)
        with suppress(subprocess.TimeoutExpired):
            server.wait(seconds)
            return
    server.kill()
    server.wait()


def _end_stragglers() -> None:
    """A backend that is busy when its server is killed computes on, and blocks a restart. Linux hands them to us."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                _kill_children()
                time.sleep(0.005)


def _kill_children() -> None:
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                os.kill(int(status.parent.name), signal.SIGKILL)


def clear_stale_files(data: Path, socket_directory: Path) -> None:
    """PostgreSQL trusts the process id in these files, which after a reboot may be anyone's. We hold better proof."""
    pid_file = data / "postmaster.pid"
    with suppress(FileNotFoundError):
        lines = pid_file.read_bytes().splitlines()
        single_user = bool(lines) and lines[0].startswith(b"-")
        other_socket = len(lines) > 4 and not os.path.basename(lines[4]).startswith(b"runlane-")
        if single_user or other_socket:
            return  # a server that was started by hand holds no lock of ours, so PostgreSQL must judge
        pid_file.unlink()
    _remove_socket(socket_directory)


def _remove_socket(directory: Path) -> None:
    for leftover in directory.glob(".s.PGSQL.*"):
        leftover.unlink(missing_ok=True)


def is_in_place(descriptor: int, path: str) -> bool:
    """False once the open file is deleted, moved or replaced. With its locks gone, nobody could find this server."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True  # a passing fault is no reason to stop a database


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


if __name__ == "__main__":
    sys.exit(main(json.load(sys.stdin)))
