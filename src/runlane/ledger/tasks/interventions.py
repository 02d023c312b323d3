"""What people and other services do to tasks."""

from typing import Any

from runlane.ledger.connections.errors import StillStopping
from runlane.ledger.ops import Op, Pause, call
from runlane.schemas.ids import keyed_id, new_id

_STOPPING_POLLS = 50


def cancel(task_id: str, *, clean_up: bool = True) -> Op[None]:
    yield from call("cancel", wanted=task_id, clean_up=clean_up)


def retry(task_id: str, from_step: str | None = None, *, repeat_effects: bool = False) -> Op[None]:
    yield from once_stopped(
        "retry", wanted=task_id, request=new_id(), from_step=from_step, repeat_effects=repeat_effects
    )


def expedite(task_id: str) -> Op[None]:
    yield from call("expedite", wanted=task_id, request=new_id())


def signal(task_id: str, name: str, value: str, key: str | None = None, types: str | None = None) -> Op[None]:
    signal_id = new_id() if key is None else keyed_id(key)
    yield from call("send_signal", signal_id=signal_id, of_task=task_id, of_name=name, sent=value, sent_types=types)


def once_stopped(routine: str, **arguments: object) -> Op[Any]:
    """A cancelled run settles within about a second, so waiting spares the caller a loop."""
    for _ in range(_STOPPING_POLLS):
        try:
            return (yield from call(routine, **arguments))
        except StillStopping:
            yield Pause(0.1)
    return (yield from call(routine, **arguments))
