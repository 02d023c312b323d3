"""Deploying, serving, watching and mending."""

import csv
import json
import re
from contextlib import closing

import pytest

from runlane import Client, Retry
from runlane.ledger import scratch
from tests.docs.blocks import assert_names_an_extra, block, commands
from tests.platform.operations.shop import Shop
from tests.server.support import http
from tests.support.waiting import reach, until
from tests.telemetry.collector import Collector

pytestmark = pytest.mark.docs

GREET = "from runlane import App\napp = App()\napp.task(name='refund')(lambda ctx, order_id, amount: amount)\n"


def test_a_database_is_migrated_and_served(terminal, server):
    terminal.write("jobs.py", GREET)
    export, migrate, worker, scheduler = commands(block("workers", "runlane migrate"))
    with scratch.database(server.start(), migrated=False) as url, Client(url) as client:
        terminal.assign(f"{export.partition('=')[0]}='{url}'")
        terminal.run(migrate)
        terminal.start(worker, "serves the queues")
        terminal.start(scheduler, "is running")
        assert reach(client, client.enqueue("refund", {"order_id": 7, "amount": 40}), "succeeded").result == 40
        terminal.fleet.close()


def test_a_task_computes_in_a_process_of_its_own(terminal, client):
    terminal.write("jobs.py", GREET + block("workers", "count_primes"))
    terminal.start("runlane worker jobs:app", "serves the queues")
    assert reach(client, client.enqueue("count_primes", {"below": 100}), "succeeded").result == 25


def test_a_dump_is_restored(terminal, server, client):
    task = client.enqueue("job")
    with scratch.database(server.start(), migrated=False) as url, Client(url) as restored:
        terminal.env |= {"NEW_DATABASE_URL": url, "PATH": f"{server.binaries}:{terminal.env['PATH']}"}
        terminal.run(block("copies", "pg_dump"))
        assert not restored.ledger().is_copy
        assert restored.get(task.id) == task


def test_a_service_enqueues_with_curl(terminal, client):
    terminal.write("jobs.py", GREET)
    terminal.start("runlane worker jobs:app", "serves the queues")
    serve, token, curl = commands(block("http", "curl"))
    address = terminal.serve(serve)
    terminal.assign(token)
    assert "http://127.0.0.1:8000" in curl
    task = json.loads(terminal.run(curl.replace("http://127.0.0.1:8000", address)))
    assert (task["result"], task["tenant"], task["created_by"]) == (40, "acme", "billing")


def test_tokens_open_the_console_and_the_metrics(terminal, client):
    create, serve = commands(block("console", "tokens create"))
    [create_for_metrics] = commands(block("telemetry", "tokens create"))
    address = terminal.serve(serve)
    with http(address) as person:
        page = person.get("/sign-in", params={"token": terminal.run(create).strip()}, follow_redirects=True)
        assert "approver-1" in page.text
    client.enqueue("job", tenant="acme")
    with http(address, terminal.run(create_for_metrics).strip()) as prometheus:
        assert 'runlane_queue_depth{queue="default"} 1' in prometheus.get("/metrics").text


def test_tasks_are_retried_and_cancelled_in_bulk(app, box, terminal):
    app.task(name="charge", retry=Retry(attempts=1))(lambda ctx: 1 / 0)
    dead, queued = box.run("charge"), box.client.enqueue("job", tenant="acme")
    terminal.env["RUNLANE_DATABASE_URL"] = box.url
    retry, count, cancel = commands(block("operations", "tasks retry --state"))
    terminal.run(f"{retry} --yes")  # there is no terminal here to be asked on
    terminal.run(count)
    assert [box.client.get(task.id).state for task in (dead, queued)] == ["queued", "queued"]
    terminal.run(cancel)
    assert [box.client.get(task.id).state for task in (dead, queued)] == ["queued", "cancelled"]


def test_doubts_are_answered_in_bulk(box, terminal):
    asked = Shop(box.client, box.url).in_doubt()
    terminal.env["RUNLANE_DATABASE_URL"] = box.url
    count, answer = commands(block("operations", "tasks review --effect pay"))
    assert "1 question would be answered" in terminal.run(count)
    terminal.run(answer)
    assert box.client.get(asked.task_id).state == "queued"


def test_the_retention_window_is_applied(apply):
    [change] = apply(block("operations", "retention: 90d"))
    assert change.differences == {"retention": ("30d", "90d")}
    assert [it.action for it in apply(block("operations", "retention_rules:"))] == ["create"] * 3


def test_tasks_are_deleted_and_the_audit_log_says_so(terminal, client):
    tasks = [client.cancel(client.enqueue("job", {"n": 1}, tenant="acme", session=it)) for it in ("chat-7", None)]
    client.pause("=1+1", tenant="acme")
    delete, count = commands(block("operations", "tasks delete"))
    terminal.run(delete)
    assert "1 task would be deleted" in terminal.run(count)
    assert [client.get(task.id).args for task in tasks] == [{}, {"n": 1}]
    listing, export = commands(block("audit-log", "audit-log list"))
    assert re.search(f"task.delete +{tasks[0].id}", terminal.run(listing))
    subjects = [row["subject"] for row in csv.DictReader(terminal.run(export).splitlines())]
    assert subjects == [tasks[0].id, "'=1+1", tasks[1].id, tasks[0].id]


def test_notices_are_signed_and_reach_a_chat(app, load, box, apply, outside, terminal, monkeypatch):
    app.task(name="charge", retry=Retry(attempts=1))(lambda ctx: 1 / 0)
    app.task(name="refund")(lambda ctx: ctx.approval("refund"))
    [export] = commands(block("notifications", "openssl rand"))
    monkeypatch.setenv("RUNLANE_HOOK_SECRET", terminal.assign(export))
    monkeypatch.setenv("FINANCE_SLACK_URL", f"{outside.url}/slack")
    apply(block("notifications", "id: on-call"))
    dead, _ = box.run("charge"), box.run("refund")

    hook, chat = sorted(outside.requests, key=lambda request: request.path)
    notice = load(block("notifications", "standardwebhooks")).receive(hook.body, hook.headers)
    assert (notice["type"], notice["data"]["task_id"]) == ("task.failed", dead.id)
    assert "approvals approve" in json.loads(chat.body)["text"]


def test_an_undelivered_notice_is_found_and_sent_again(app, box, apply, outside, terminal, monkeypatch):
    app.task(name="refund")(lambda ctx: ctx.approval("refund"))
    monkeypatch.delenv("FINANCE_SLACK_URL", raising=False)
    apply(block("notifications", "id: on-call"))
    box.client.enqueue("refund")
    box.drain()
    [notice] = box.client.tasks(tenant="runlane", state="retrying")
    assert box.finish(notice.id).state == "dead_letter"

    terminal.env["RUNLANE_DATABASE_URL"] = box.url
    listing, retry = commands(block("notifications", "tasks retry"))
    assert notice.id in terminal.run(listing)
    terminal.run(f"{retry} --yes")
    monkeypatch.setenv("FINANCE_SLACK_URL", outside.url)
    assert box.finish(notice.id).state == "succeeded"
    assert "refund" in json.loads(outside.requests[0].body)["text"]


def test_dev_sends_traces_and_logs_the_fields_shown(terminal, client):
    terminal.write("jobs.py", "from tests.telemetry.jobs import app\n")
    install, export, dev = commands(block("telemetry", "OTEL_EXPORTER"))
    assert_names_an_extra(install)
    with closing(Collector()) as collector:
        terminal.env |= collector.env | {"RUNLANE_LOG_FORMAT": "json"}
        assert export.removeprefix("export ").partition("=")[0] in collector.env
        terminal.serve(dev)
        client.enqueue("receipt")
        until(lambda: collector.named("process receipt"))
    line = re.search(r'.*"logger": "shop".*', terminal.fleet.processes[0].output)[0]
    assert list(json.loads(line)) == list(json.loads(block("telemetry", '"logger": "shop"')))
