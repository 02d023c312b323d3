import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 300.0  # over twice a relay's longest wait before it publishes a row again


class TrialError(Exception):
    """The trial could not be carried out, which is no verdict."""


def until(found: Callable[[], T | None], what: str) -> T:
    give_up = time.monotonic() + PATIENCE
    while not (value := found()):
        if time.monotonic() > give_up:
            raise TrialError(f"Gave up waiting for {what}.")
        time.sleep(0.02)
    return value
