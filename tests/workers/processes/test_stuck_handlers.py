"""What only the end of a process can stop, and tasks that ask for a process of their own."""

import os
import signal
import subprocess

import pytest

from tests.server.support import http
from tests.support.waiting import reach, until
from tests.workers.processes.crew import SHORT_LEASE, address_of, exit_status, is_gone, outcomes

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def unruly(monkeypatch):
    monkeypatch.setattr("tests.workers.processes.crew.APP", "tests.workers.processes.unruly:app")


def start_program(crew, folder, **env):
    """One that runs its worker with `app.work()`, and so cannot replace its process."""
    (folder / "program.py").write_text(
        "import asyncio, tests.workers.processes.unruly as it\nasyncio.run(it.app.work())\n"
    )
    return crew.fleet.program("program", **env)


def follows(diary, client, stuck, successor):
    """Whether the successor, which would see a beat if there were one, began after the last."""
    reach(client, successor, "succeeded")
    return diary.read("beat", task=stuck.id)[-1].at < diary.read("start", task=successor.id)[0].at


def test_a_session_moves_on_only_once_its_stuck_thread_has_gone_with_the_workers_process(crew, diary, client):
    worker = crew.worker("--port", 0, lease=2 * SHORT_LEASE)
    neighbour = client.enqueue("gated")
    names = ("never_stops", "never_stops_in_a_pool", "outlives_its_step")
    pairs = [(client.enqueue(name, session=name), client.enqueue("mark", session=name)) for name in names]
    (timed_out, _), (cancelled, _), (stepped, _) = pairs
    diary.expect("beat", task=cancelled.id)
    client.cancel(cancelled.id)
    until(lambda: worker.output.count("will not stop") == 3, "the worker to find all three stuck")
    assert len(diary.read("start")) == len(diary.read("imported", pid=worker.pid)) == 1
    with http(address_of(worker)) as prober:
        assert (prober.get("/readyz").text, prober.get("/healthz").text) == ("The worker is stopping.\n", "ok\n")

    diary.open_gate("go")
    assert all(follows(diary, client, *pair) for pair in pairs)
    assert len(diary.read("imported", pid=worker.pid)) == 2
    assert outcomes(client, neighbour) == ["succeeded"]
    assert (outcomes(client, cancelled), client.get(stepped.id).result) == (["cancelled"], "went on")
    assert outcomes(client, timed_out) == ["timed_out", "timed_out"]
    second = diary.read("beat", task=timed_out.id, attempt=2)[0]
    assert second.pid != worker.pid and is_gone(second.pid)
    assert diary.read("beat", task=timed_out.id, attempt=1)[-1].at < second.at


def test_a_handler_that_blocks_the_loop_past_its_timeout_is_ended_and_its_neighbour_handed_back(crew, diary, client):
    crew.worker(lease=2 * SHORT_LEASE)
    neighbour = client.enqueue("gated")
    diary.expect("start")
    stuck, successor = (client.enqueue(name, session="s") for name in ("blocks_the_loop", "mark"))

    assert follows(diary, client, stuck, successor)
    diary.open_gate("go")
    reach(client, neighbour, "succeeded")
    assert (outcomes(client, stuck), outcomes(client, neighbour)) == (["timed_out"], ["released", "succeeded"])


def test_a_blocked_loop_that_cannot_be_ended_keeps_only_the_sessions_whose_code_goes_on(crew, diary, client, tmp_path):
    program = start_program(crew, tmp_path, RUNLANE_LEASE_SECONDS=str(2 * SHORT_LEASE))
    paused = client.enqueue("gated", session="paused")
    diary.expect("start")
    pairs = []
    for name in ("never_stops_or_times_out", "blocks_the_loop"):
        pairs.append([client.enqueue(it, session=name) for it in (name, "mark")])
        diary.expect("beat", task=pairs[-1][0].id)
    crew.sql("UPDATE runlane.task_row SET timeout_at = clock_timestamp() WHERE fence IS NOT NULL")
    crew.worker()

    until(lambda: outcomes(client, paused) == ["lost"], "the paused run's lease to end")
    heartbeat = "SELECT alive_until FROM runlane.worker WHERE id LIKE %s", f"%:{program.pid}:%"
    before = crew.sql(*heartbeat)
    until(lambda: crew.sql(*heartbeat) != before, "another renewal")
    assert [[client.get(task.id).state for task in pair] for pair in pairs] == [["running", "queued"]] * 2
    crew.kill(program)
    assert all(follows(diary, client, *pair) for pair in pairs)


def test_a_worker_that_is_stopped_beside_a_stuck_thread_settles_it_and_exits(crew, diary, client):
    worker = crew.worker("--grace", 600)
    task = client.enqueue("never_stops")
    diary.expect("beat")
    worker.terminate()
    assert (exit_status(worker), outcomes(client, task)) == (0, ["timed_out"])


def test_a_run_is_handed_back_only_once_its_thread_has_gone(crew, diary, client):
    worker = crew.worker("--grace", 0, SLOW_TO_CLOSE="1")
    task = client.enqueue("never_stops_or_times_out")
    diary.expect("beat")
    worker.terminate()
    reach(client, task, "queued")
    beats = len(diary.read("beat"))
    assert (exit_status(worker), outcomes(client, task), len(diary.read("beat"))) == (0, ["released"], beats)
    assert crew.sql("SELECT isolated FROM runlane.task_row") == [(False,)]


def test_a_thread_that_has_outlived_its_lease_or_its_task_is_ended_too(crew, diary, client):
    worker = crew.worker(lease=2 * SHORT_LEASE)
    lost = client.enqueue("never_stops_or_times_out")
    diary.expect("beat")
    crew.lapse(worker)
    diary.expect("imported", 2, pid=worker.pid)
    assert outcomes(client, lost) == ["lost"]

    stepped = reach(client, client.enqueue("outlives_its_step"), "succeeded")
    diary.expect("imported", 3, pid=worker.pid)
    assert follows(diary, client, stepped, client.enqueue("mark"))
    assert (outcomes(client, stepped), client.get(stepped.id).result) == (["succeeded"], "went on")


def test_a_process_of_its_own_is_forked_limited_and_ended_with_all_that_it_started(crew, diary, client):
    worker = crew.worker("--processes", 3)
    pid, long = reach(client, client.enqueue("leaves_a_daemon"), "succeeded").result
    assert (pid != worker.pid, len(long), is_gone(diary.read("daemon")[0].daemon)) == (True, 500_000, True)

    hung = client.enqueue("leaves_a_daemon", {"hang": True})
    [started] = diary.expect("daemon", task=hung.id)
    client.cancel(hung.id)
    for in_a_program in (False, True):
        greedy = client.enqueue("allocates", {"megabytes": 300, "in_a_program": in_a_program})
        assert "memory limit of 200,000,000 bytes" in reach(client, greedy, "dead_letter").error
    assert reach(client, client.enqueue("allocates", {"megabytes": 50}), "succeeded").result == 50 * 10**6
    until(lambda: outcomes(client, hung) == ["cancelled"], "the run to be killed")
    assert is_gone(started.pid) and is_gone(started.daemon)

    crowd = [client.enqueue("gated_apart", tenant=f"t{number % 2}", session=f"s{number}") for number in range(6)]
    diary.expect("start", 3)
    reach(client, client.enqueue("mark"), "succeeded")
    assert sorted(client.get(task.id).state for task in crowd) == ["queued"] * 3 + ["running"] * 3
    diary.open_gate("go")
    for task in crowd:
        reach(client, task, "succeeded")
    assert len(diary.read("imported")) == 2  # by the worker and by its fork server


def test_a_worker_in_a_program_of_its_own_gives_a_task_its_process_too(crew, client, tmp_path):
    program = start_program(crew, tmp_path)
    assert reach(client, client.enqueue("leaves_a_daemon"), "succeeded").result[0] != program.pid


def test_a_worker_is_a_plain_python_program_to_its_handlers(crew, diary, client, monkeypatch):
    """Its forks can be terminated, its memory is given back, its log is the app's, and its programs get the grace."""
    launch = subprocess.Popen.__init__
    with monkeypatch.context() as patch:  # as at a terminal
        patch.setattr(subprocess.Popen, "__init__", lambda *a, **k: launch(*a, **k, start_new_session=True))
        worker = crew.worker("--grace", 2)
    assert "own format: Worker" in worker.output
    reach(client, client.enqueue("pools"), "succeeded")
    for task in [client.enqueue("hoards", session="s") for _ in range(12)]:
        reach(client, task, "dead_letter")
    sizes = [entry.bytes for entry in diary.read("size")]
    assert max(sizes) < sizes[0] + 100_000_000

    paying, running = client.enqueue("gated"), client.enqueue("runs_a_program")
    diary.expect("start")
    [started] = diary.expect("program")
    os.killpg(worker.pid, signal.SIGINT)
    until(lambda: "Stopping" in worker.output, "the worker to take the signal")
    worker.send_signal(signal.SIGINT)  # as `uv run` passes it on
    reach(client, paying, "running")
    diary.open_gate("go")
    assert exit_status(worker) == 0
    assert worker.output.count("Stopping") == 1
    assert (outcomes(client, paying), outcomes(client, running)) == (["succeeded"], ["released"])
    assert is_gone(started.program)


def test_a_runs_program_ends_with_a_worker_that_is_killed(crew, diary, client):
    worker = crew.worker()
    client.enqueue("runs_a_program")
    [started] = diary.expect("program")
    worker.crash()
    until(lambda: is_gone(started.program), "the program to end", timeout=20)


def test_dev_reloads_on_a_change_and_outlasts_a_broken_one(fleet, client, tmp_path):
    (tmp_path / "words.py").write_text("WORD = 'old'\n")
    (tmp_path / "edited.py").write_text(
        "import runlane, words\napp = runlane.App()\napp.task(name='say')(lambda ctx: words.WORD)\n"
    )
    dev = fleet.start("dev", "edited:app", "--port", 0, RUNLANE_LEASE_SECONDS="600")
    assert reach(client, client.enqueue("say"), "succeeded").result == "old"

    (tmp_path / "words.py").write_text("WORD = (\n")
    until(lambda: "SyntaxError" in dev.output, "the error to be shown")
    (tmp_path / "words.py").write_text("WORD = 'newer'\n")
    assert reach(client, client.enqueue("say"), "succeeded").result == "newer"
    assert dev.output.count("Console:") == 1
    dev.terminate()
    assert exit_status(dev) == 0
