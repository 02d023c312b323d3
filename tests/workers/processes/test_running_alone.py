"""A task that has cost a worker, and so runs in a process of its own."""

import asyncio
import signal

import pytest

from runlane import App
from runlane.platform.app import served_by
from runlane.workers.handler import Handler
from runlane.workers.isolated import ForkServer, IsolatedAttempt
from runlane.workers.runtime import Runtime
from tests.support.waiting import reach, until
from tests.workers.processes.crew import exit_status, is_gone, outcomes

pytestmark = pytest.mark.slow


def run_alone(crew, client, name, args=None, options=(), **env):
    """Costs a task with two attempts its first worker. Gives it, the next worker, and the pid of its own process."""
    task = client.enqueue(name, args)
    first = crew.worker(**env)
    crew.diary.expect("start", attempt=1)
    crew.kill(first)
    worker = crew.worker(*options, **env)
    [start] = crew.diary.expect("start", attempt=2)
    assert start.pid != worker.pid
    return task, worker, start.pid


def test_a_task_that_runs_alone_can_be_cancelled(crew, diary, client):
    task, _, pid = run_alone(crew, client, "gated_twice")
    client.cancel(task.id)

    diary.expect("stopped", pid=pid)
    until(lambda: outcomes(client, task) == ["lost", "cancelled"], "the run to settle")
    assert is_gone(pid)


def test_a_task_that_runs_alone_is_handed_back_and_ends_with_its_worker(crew, diary, client):
    task, worker, pid = run_alone(crew, client, "gated_twice", options=["--grace", 0])
    worker.terminate()
    assert exit_status(worker) == 0
    assert outcomes(client, task) == ["lost", "released"]
    assert is_gone(pid)

    worker = crew.worker()
    [start] = diary.expect("start", attempt=3)
    assert start.pid != worker.pid
    worker.crash()
    until(lambda: is_gone(start.pid), "the task's process to end")


def test_the_death_of_a_lone_task_is_seen_although_its_fork_lives_on(crew, diary, client):
    task, _, _ = run_alone(crew, client, "die_leaving_a_fork")
    assert "exited with status 7" in reach(client, task, "dead_letter").error
    until(lambda: is_gone(diary.read("forked")[0].pid), "the fork to end")


def test_a_lone_task_is_found_although_its_app_changes_directory(crew, diary, client, tmp_path, monkeypatch):
    (tmp_path / "local_jobs.py").write_text("from tests.workers.processes.jobs import app\n")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.setattr("tests.workers.processes.crew.APP", "local_jobs:app")
    task, _, _ = run_alone(crew, client, "gated_twice", TEST_CHDIR="elsewhere")
    diary.open_gate("go")
    assert reach(client, task, "succeeded").result == 2


def test_a_lone_task_has_a_lifespan_of_its_own(crew, client, tmp_path, monkeypatch):
    (tmp_path / "pooled_jobs.py").write_text(
        "import contextlib, os, pathlib, runlane\n"
        "@contextlib.contextmanager\n"
        "def lifespan():\n"
        "    yield os.getpid()\n"
        "    pathlib.Path(f'closed {os.getpid()}').touch()\n"
        "    raise OSError('which must not cost the result')\n"
        "app = runlane.App(lifespan=lifespan)\n"
        "app.task(name='pid')(lambda ctx: [ctx.resource(int), os.getpid()])\n"
    )
    monkeypatch.setattr("tests.workers.processes.crew.APP", "pooled_jobs:app")
    task = client.enqueue("pid", run_at=3600)
    crew.sql("UPDATE runlane.task_row SET isolated = true, due_at = now()")
    crew.worker()
    opened_in, ran_in = reach(client, task, "succeeded").result
    assert opened_in == ran_in
    assert (tmp_path / f"closed {ran_in}").exists()


def test_lone_tasks_wait_unclaimed_until_the_app_can_be_loaded(crew, diary, client, tmp_path, monkeypatch):
    (tmp_path / "frail_jobs.py").write_text(
        "import os\nassert not os.path.exists('broken')\nfrom tests.workers.processes.jobs import app\n"
    )
    monkeypatch.setattr("tests.workers.processes.crew.APP", "frail_jobs:app")
    worker = crew.worker()
    (tmp_path / "broken").touch()
    for _ in range(3):
        client.enqueue("gated", run_at=3600)
    crew.sql("UPDATE runlane.task_row SET isolated = true, due_at = now()")
    until(lambda: "it exited with status 1" in worker.output, "the fork server to fail")
    reach(client, client.enqueue("nothing"), "succeeded")
    assert crew.states() == {"queued": 3, "succeeded": 1}

    (tmp_path / "broken").unlink()
    until(lambda: len({start.pid for start in diary.read("start", attempt=1)}) == 3, "all three to run")
    diary.open_gate("go")
    crew.all_succeed(4)


@pytest.mark.parametrize("alone", [False, True], ids=["in the worker", "alone"])
def test_a_handler_can_terminate_the_processes_that_it_starts(crew, client, alone):
    if alone:
        task, _, _ = run_alone(crew, client, "terminate_helpers", {"alone": True})
    else:
        crew.worker()
        task = client.enqueue("terminate_helpers", {"alone": False})
    assert reach(client, task, "succeeded").result == [-signal.SIGTERM] * 2


async def test_a_task_whose_process_cannot_be_started_is_handed_back(url, client, lane):
    client.enqueue("job")
    [claim] = lane.claim()
    ended = asyncio.get_running_loop().create_future()
    IsolatedAttempt(
        claim,
        Handler(lambda ctx: None, "job"),
        ended.set_result,
        Runtime(lambda: url, served_by(App())),
        ForkServer(["./no-such-program"]),
    )
    assert (await ended)["how"] == "released"
