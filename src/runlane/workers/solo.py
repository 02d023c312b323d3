"""Runs an attempt in a process of its own, because its task is suspected of killing workers.

The worker keeps the lease and settles. Over one socket, in lines of JSON, it sends the claim and then any
interruption, and the child answers with the outcome. The child exits as soon as that socket closes.
"""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from runlane.schemas.runs import Claim, Outcome
from runlane.workers.attempt import Attempt, Supervised
from runlane.workers.handler import Handler
from runlane.workers.link import Link
from runlane.workers.threads import job_for


class SoloAttempt(Supervised):
    def __init__(
        self, claim: Claim, handler: Handler, report: Callable[[Outcome], None], link: Link, command: Sequence[str]
    ) -> None:
        """`command` must end by calling `serve` with the descriptor that is appended to it."""
        super().__init__(claim, handler, report)
        self._socket, theirs = socket.socketpair()
        with theirs:
            # A session of its own, so that Ctrl-C reaches it only through the worker's orderly shutdown.
            self._child = subprocess.Popen(
                [*command, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._greeted = threading.Event()
        job, answered = job_for(lambda: self._converse(link.locate()))
        answered.add_done_callback(lambda done: self._ended(None if done.exception() else done.result()))
        link.threads.start(job)

    def _converse(self, url: str) -> Outcome | None:
        with self._socket, self._socket.makefile("rb") as lines:
            try:
                self._send({"url": url, "claim": self.claim})
                self._greeted.set()
                if self.ending:
                    self._send(self.ending)
                return json.loads(lines.readline())  # type: ignore[no-any-return]
            except (OSError, ValueError):
                return None
            finally:
                self._socket.shutdown(socket.SHUT_RDWR)
                self._child.wait()

    def _send(self, message: object) -> None:
        self._socket.sendall(json.dumps(message).encode() + b"\n")

    def _stop(self) -> None:
        if self._greeted.is_set():
            with suppress(OSError):
                self._send(self.ending)

    def _give_up(self) -> None:
        self._child.kill()

    def _ended(self, outcome: Outcome | None) -> None:
        if outcome is None and self.ending:
            outcome = self._interrupted(self.ending)
        elif outcome is None:
            self._child.kill()
            status = self._child.wait()
            death = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            error = f"Worker process {self._child.pid} was lost: it {death} while it ran this task alone."
            outcome = self._outcome("lost", error=error)
        self._finish(outcome)


def serve(descriptor: int, load_handlers: Callable[[], Mapping[str, Handler]]) -> NoReturn:
    """The child's side."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager signals the whole group
    parent = socket.socket(fileno=descriptor)
    parent.set_inheritable(False)
    lines = parent.makefile("rb")
    greeting = json.loads(lines.readline())
    claim = Claim(*greeting["claim"])
    handler = load_handlers()[claim.name]

    async def run() -> None:
        loop = asyncio.get_running_loop()
        link = Link(lambda: greeting["url"])
        ended: asyncio.Future[Outcome] = loop.create_future()
        attempt = Attempt(claim, handler, ended.set_result, link)

        def obey() -> None:
            with suppress(OSError):
                for line in lines:
                    loop.call_soon_threadsafe(attempt.interrupt, json.loads(line))
            os._exit(0)

        threading.Thread(target=obey, daemon=True).start()
        async with asyncio.TaskGroup() as group:
            group.create_task(link.write_steps())
            outcome = await ended
            sys.stdout.flush()
            parent.sendall(json.dumps(outcome).encode() + b"\n")
            os._exit(0)  # abandoned threads and tasks must not keep it alive

    asyncio.run(run())
    raise AssertionError("unreachable")
