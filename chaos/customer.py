"""The client that cancels sagas and signals listeners. It follows the log closely, so that it finds them in mid-run."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from chaos.log import Tail
from chaos.rig import Rig
from runlane import Conflict, Unavailable


class Customer:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._news = Tail(rig.log, "to be cancelled", "listening")
        self._known: set[str] = set()
        self._owed: deque[Callable[[], None]] = deque()

    def attend(self, stopping: threading.Event) -> None:
        while not stopping.wait(0.05):
            self._read_news()
            with suppress(Unavailable):  # the next round sends that one again
                while self._owed:
                    with suppress(Conflict):  # the task has ended
                        self._owed[0]()
                    self._owed.popleft()

    def _read_news(self) -> None:
        for event in self._news.more():
            if (task := event["task"]) not in self._known:
                self._known.add(task)
                if event["event"] == "listening":
                    self._owed.extend(partial(self._signal, task, value) for value in range(event["signals"]))
                else:
                    self._owed.append(partial(self._cancel, task))

    def _cancel(self, task: str) -> None:
        self._rig.log.note("cancelling", task=task)
        self._rig.log.note("cancelled", task=task, attempt=self._rig.client.cancel(task).attempt)

    def _signal(self, task: str, value: int) -> None:
        self._rig.log.note("signalling", task=task, value=value)
        self._rig.client.signal(task, "word", value, key=str(value))
