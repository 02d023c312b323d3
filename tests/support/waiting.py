import asyncio
import time

PATIENCE = 60  # generous, since it is only reached when a test is about to fail


def until(condition, what=None, timeout=PATIENCE):
    """Gives the condition's first true value."""
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, f"Gave up waiting for {what or condition}"
        time.sleep(0.02)
    return value


async def eventually(condition, what=None, timeout=PATIENCE):
    return await asyncio.to_thread(until, condition, what, timeout)


def reach(client, task, *states):
    """Gives the task once it is in one of the states."""
    task_id = getattr(task, "id", task)

    def arrived():
        found = client.get(task_id)
        assert found.state in states or not found.state.final, f"It ended as {found.state}: {found.error}"
        return found if found.state in states else None

    return until(arrived, f"task {task_id} to be {' or '.join(states)}")
