"""A scheduled agent with a goal, end to end: routed, stopped for approval, killed, resumed, and passed by the gate.

uv run --extra agents python -m examples.refund_agent

The agent is all in runlane.yaml and shop.py. This file plays the operator, on an embedded database in a new folder.
The model is scripted, unless EXAMPLE_MODEL_URL and EXAMPLE_MODEL (and any EXAMPLE_MODEL_KEY) name a real one that is
OpenAI-compatible and calls tools.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from examples.refund_agent import shop
from examples.refund_agent.scripted_model import ScriptedModel
from runlane import Client

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 600


class Operator:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._services: dict[subprocess.Popen, Path] = {}
        self.client = cleanup.enter_context(Client())

    def start(self, *arguments: str) -> subprocess.Popen:
        log = Path(f"{arguments[0]}.log")
        with log.open("a") as output:
            service = subprocess.Popen([sys.executable, "-m", "runlane", *arguments], stdout=output, stderr=output)
        self._cleanup.enter_context(service)
        self._cleanup.callback(service.terminate)
        self._services[service] = log
        return service

    def start_worker(self) -> subprocess.Popen:
        return self.start("worker", f"{shop.__name__}:app", "--grace", "0")

    def kill(self, service: subprocess.Popen) -> None:
        del self._services[service]
        service.kill()

    def until(self, condition: Callable[[], Any]) -> Any:
        give_up = time.monotonic() + PATIENCE_SECONDS
        while not (found := condition()):
            for service, log in self._services.items():
                if service.poll() is not None:
                    sys.exit(f"A process stopped. The end of {log}:\n{log.read_text()[-2000:]}")
            if time.monotonic() > give_up:
                sys.exit("It is taking too long. `runlane tasks list` and `runlane why ID` may say why.")
            time.sleep(0.05)
        return found

    def watch(self, goal_id: str, condition: Callable[[], Any]) -> Any:
        """Waits for the condition, or else gives "completed". It approves what is asked for meanwhile."""

        def look() -> Any:
            for request in self.client.approvals():
                print(f"It waits for approval, and holds no slot: {json.dumps(request.details)}")
                self.client.approve(request.id, by="approver-1")
                print("  approver-1 approves.")
            goal = self.client.goal(goal_id)
            if goal.status not in ("active", "completed"):
                sys.exit(f"The goal is {goal.status}: {goal.reason}")
            return condition() if goal.status == "active" else goal.status

        return self.until(look)


def play(operator: Operator, scripted: ScriptedModel | None) -> None:
    client = operator.client
    Path("models.json").write_text(json.dumps({"models": models(scripted)}))
    client.apply("models.json")
    client.apply(HERE / "runlane.yaml")
    operator.start("scheduler")
    worker = operator.start_worker()

    [goal] = operator.until(client.goals)  # its id is also that of its first turn
    print(f"The slot of {goal.scheduled_fire_time} fires, and starts the goal {goal.title!r}.")

    def is_past_its_refund() -> bool:
        return bool(shop.refunded()) and any(each.status == "unfinished" for each in client.receipts(goal.id))

    if operator.watch(goal.id, is_past_its_refund) != "completed":  # a real model may take another way
        operator.kill(worker)
        print(f"The bank has paid, and the worker is in its next model call: SIGKILL to process {worker.pid}.")
        if scripted:
            scripted.resumed.set()
        operator.start_worker()
        operator.watch(goal.id, lambda: False)
    report(client, goal.id)


def models(scripted: ScriptedModel | None) -> dict:
    if scripted:
        return {size: {"url": scripted.url, "name": f"scripted-{size}", "free": True} for size in ("small", "large")}
    real = {"url": os.environ["EXAMPLE_MODEL_URL"], "name": os.environ["EXAMPLE_MODEL"]}
    if os.environ.get("EXAMPLE_MODEL_KEY"):
        real["api_key_env"] = "EXAMPLE_MODEL_KEY"
    return {"small": real, "large": real}


def report(client: Client, goal_id: str) -> None:
    print("\nWhat the ledger says of the first turn:")
    receipts = client.receipts(goal_id)
    for run in client.runs(goal_id):
        print(f"  attempt {run.attempt}, on {run.worker}: {run.outcome}")
        for each in (each for each in receipts if each.attempt == run.attempt):
            print(f"    call to {each.model_name} ({each.group}: {each.reason}, by {each.source}): {each.status}")
    print(f"  its result: {json.dumps(client.get(goal_id).result)}")
    goal = client.goal_snapshot(goal_id)
    print(f"The gate completed the goal after {goal.goal.turns} turn(s), on this evidence:")
    print(f"  report: {client.read_version(goal_id, goal.versions[-1].id)}")
    for criterion, mark in goal.criteria.items():
        print(f"  {criterion}: {mark.evidence}")
    print(f"The bank's own record of refunds: {shop.refunded()}")
    if broken := [finding.check for finding in client.audit() if finding.violations]:
        sys.exit(f"The audit fails: {broken}")
    print("The audit passes. To see every step:")
    print(f"  RUNLANE_HOME={Path('.runlane').absolute()} uv run runlane tasks show {goal_id}")


def main() -> None:
    if not find_spec("pydantic_ai"):
        sys.exit("This example needs an extra: run `uv run --extra agents python -m examples.refund_agent`.")
    real = [os.environ.get(name) for name in ("EXAMPLE_MODEL_URL", "EXAMPLE_MODEL")]
    if any(real) and not all(real):
        sys.exit("For a real model, set both EXAMPLE_MODEL_URL and EXAMPLE_MODEL.")
    sys.stdout.reconfigure(line_buffering=True)
    os.chdir(tempfile.mkdtemp(prefix="refund-agent-"))
    Path().chmod(0o711)  # under root, PostgreSQL runs as another user
    for name in [name for name in os.environ if name.startswith("RUNLANE_") and name != "RUNLANE_POSTGRES_BIN"]:
        del os.environ[name]  # an example has no business in a real ledger
    os.environ["PYTHONPATH"] = str(HERE.parents[1])
    with ExitStack() as cleanup:
        scripted = None if all(real) else ScriptedModel()
        print("The model is", "SCRIPTED: it shows the machinery, and judges nothing." if scripted else real[1])
        print(f"The ledger, the logs and the bank's file are in {Path.cwd()}.\n")
        play(Operator(cleanup), scripted)


if __name__ == "__main__":
    main()
