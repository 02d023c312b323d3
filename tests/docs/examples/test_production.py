"""From `runlane dev` to production, and on through an upgrade."""

import re

import pytest

from chaos import next_release
from runlane.ledger import scratch
from tests.docs.blocks import block, commands
from tests.support.waiting import until

pytestmark = pytest.mark.docs

ADDRESS = r" on http://(127\.0\.0\.1:\d+)"


def on_any_port(command):
    return re.sub(r"--port \d+", "--port 0", command)


def test_an_operator_follows_the_page_and_then_upgrades(terminal, server):
    terminal.write("jobs.py", block("production", "app = App()"))
    [dev] = commands(block("production", "runlane dev"))
    terminal.serve(dev)
    terminal.fleet.close()

    export, migrate = commands(block("production", "runlane migrate"))
    worker, scheduler, serve = commands(block("production", "runlane scheduler"))
    doctor, enqueue, audit = commands(block("production", "runlane doctor"))
    for_a_person, for_prometheus, ledgers, workers = commands(block("production", "tokens create"))
    probed_worker, probe = commands(block("workers", "/readyz"))
    upgrade, check = commands(block("upgrades", "runlane migrate"))
    with scratch.database(server.start(), migrated=False) as url:
        terminal.assign(f"{export.partition('=')[0]}='{url}'")
        terminal.run(migrate)
        assert worker.startswith(probed_worker)
        of_worker = terminal.start(on_any_port(worker), ADDRESS)[1]
        terminal.start(scheduler, "is running")
        of_server = terminal.start(on_any_port(serve), ADDRESS)[1]

        def pointed(command):
            return command.replace("127.0.0.1:9000", of_worker).replace("127.0.0.1:8000", of_server)

        until(lambda: terminal.run(f"{pointed(probe)} || true") == "ok\n", "the worker to be ready")
        terminal.run(doctor)
        assert "Hello, world." in terminal.run(enqueue)
        terminal.run(audit)
        assert terminal.run(for_a_person).strip()
        terminal.assign(for_prometheus)
        assert "runlane_workers 1.0" in terminal.run(pointed(ledgers))
        assert '_count{outcome="succeeded",task="hello"} 1.0' in terminal.run(pointed(workers))

        terminal.env["PYTHONPATH"] = str(next_release.build(terminal.folder / "next"))
        assert "was brought to" in terminal.run(upgrade)
        terminal.run(check)
        assert "Hello, world." in terminal.run(enqueue)
        assert terminal.run(pointed(probe)) == "ok\n"
        terminal.fleet.close()
