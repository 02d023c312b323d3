"""What a feature's page adds to the core's pages."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from runlane.console.visit import Visit
from runlane.console.waterfall import Part
from runlane.schemas.records import Task


class Feature(NamedTuple):
    name: str
    path: str
    key: str
    """Its shortcut, after `g`."""
    needs: tuple[str, Callable[[Visit], Awaitable[int]]] | None = None
    """For the overview: a noun for what waits on a person, and how to count it."""
    bars: Callable[[Visit, Task, Any], Awaitable[Part]] | None = None
    """For the waterfall, given the task and its timeline."""


def features_of(visit: Visit) -> list[Feature]:
    found: list[Feature] = visit.request.app.state.features
    return found
