"""Short trials, and the drills that show the checker failing. Those run in this process, to share their imports."""

import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from chaos import checker, drills, faults, totals
from chaos.rig import Rig
from tests.docs.blocks import block, commands
from tests.support.waiting import until

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(900)]


@pytest.fixture
def chaos(tmp_path):
    def run(*options, status=0):
        command = [sys.executable, "-m", "chaos", "--keep", tmp_path, *map(str, options)]
        with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as process:
            try:
                assert process.wait() == status
            finally:
                process.terminate()  # not killed, so that it ends what it started
        [log] = tmp_path.glob("*/*/events.jsonl")
        return checker.judge(log)

    return run


@pytest.mark.parametrize(("transport", "kinds"), [("postgres", faults.ON_POSTGRES), ("rocketmq", faults.ON_ROCKETMQ)])
def test_nothing_is_violated_under_every_kind_of_fault(chaos, transport, kinds):
    # The lease is long, so that a starved machine does not make its workers lose one after another.
    verdict = chaos("--transport", transport, "--lease", 15, "--tasks", 2000, "--faults", len(kinds), "--seed", 1)

    assert verdict.violations == {}
    assert verdict.faults == {kind.name: 1 for kind in kinds}
    assert verdict.exercised["tasks"] >= 2000
    for load in (
        "sessions",
        "steps",
        "effects",
        "approvals",
        "signals",
        "events waited for",
        "callbacks",
        "cancels",
        "undos",
        "joins",
        "charges",
        "permits",
        "calls under a rate",
        "scripted model calls",
        "agents' model calls",
        "streams resumed in Python",
        "streams resumed over HTTP",
        "parts dropped",
        "HTTP requests with a key",
        "approvals answered over HTTP",
        "gateway calls streamed",
        "gateway failovers",
        "gateway answers broken off",
        "gateway calls over budget",
        "goals",
        "slots fired",
    ):
        assert verdict.exercised[load], f"The trial had no {load}."


def test_a_service_that_is_killed_under_a_wrong_clock_leaves_nothing_in_shared_memory():
    script = """
import os, subprocess
from chaos.services import wrong_clock
service = ["sh", "-c", "printenv FAKETIME_SHARED; kill -9 $$"]
subprocess.run(service, env=os.environ | wrong_clock(1))
"""
    told = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True)
    semaphore, memory = (name.lstrip("/") for name in told.split())
    until(lambda: not any(Path("/dev/shm", it).exists() for it in (f"sem.{semaphore}", memory)))


def violations(folder, work):
    with Rig(folder, "postgres", 3) as rig:
        work(rig)
    return checker.judge(rig.log.path).violations


@pytest.mark.parametrize("drill", dict.fromkeys(guard.drill for guard in drills.GUARDS.values()))
def test_a_drill_passes_with_its_guards(tmp_path, drill):
    assert violations(tmp_path, drill) == {}


@pytest.mark.parametrize("name", [name for name in drills.GUARDS if name != "fence"])  # the next test has that one
def test_the_checker_fails_without_the_guard(tmp_path, name):
    guard = drills.GUARDS[name]
    assert guard.rule in violations(tmp_path, partial(guard.test, removed=True))


def options(command):
    return shlex.split(shlex.split(command.removeprefix("make chaos ARGS="))[0])


def test_the_manuals_drill_fails_the_command(chaos):
    [drill] = commands(block("faults", "--unguarded"))
    assert options(drill) == ["--drill", "fence", "--unguarded"]
    assert "stale write" in chaos(*options(drill), status=1).violations


def test_the_manuals_commands_are_these(chaos, tmp_path):
    whole, small, in_ci = commands(block("faults", "make test-chaos"))
    assert (whole, in_ci) == ("make chaos", "make test-chaos")
    verdict = chaos(*options(small), "--tasks", 200, "--faults", 1, "--lease", 15)
    assert verdict.violations == {}
    assert f"| tasks | {verdict.exercised['tasks']:,} |" in totals.table(tmp_path)
