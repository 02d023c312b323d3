"""Tasks, steps, waits, limits, and the pages on testing them."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

from runlane import Permanent, RunlaneError
from tests.docs.blocks import block, commands
from tests.support.waiting import reach, until

pytestmark = pytest.mark.docs


def test_the_readmes_refund_runs_in_the_project_that_init_writes(terminal, client):
    init, dev = commands(block("README", "runlane dev jobs:app"))
    terminal.run(init)
    imports = (terminal.folder / "jobs.py").read_text().partition("@app.task")[0]
    terminal.write("jobs.py", imports + block("README", "async def refund"))
    terminal.serve(dev)
    task = client.enqueue("refund", {"charge_id": "ch-1"})
    client.approve(until(client.approvals)[0].id, by="approver-1")
    assert reach(client, task, "succeeded").result == "Paid back 2500 cents of ch-1."


def test_a_client_enqueues_greetings(load, box):
    page = load(block("tasks", "async def greet("), block("tasks", "enqueue_many"))
    results = [box.finish(id).result for id in (page.task.id, *page.ids)]
    assert results == ["Hello, ops.", "Hello, sales.", "Hello, legal."]
    refused = box.run("greet", {"name": ""})
    assert (refused.state, refused.attempt) == ("failed", 1)


def test_typed_arguments_give_a_typed_result(load, box):
    page = load(block("tasks", "async def greet("), "from runlane import Client", block("tasks", "def welcome"))
    with ThreadPoolExecutor(1) as thread:
        welcomed = thread.submit(page.welcome, box.client)
        box.finish(until(lambda: box.client.tasks(name="greet_all"))[0].id)
    assert welcomed.result() == "Hello, sales. Hello, legal."


def test_the_examples_of_steps_run(load, box):
    page = load(
        block("steps", "def lengths"),
        block("steps", "def price_of"),
        block("steps", "def trip"),
        block("steps", "def account"),
        block("steps", "@reconcile"),
    )
    assert box.run("lengths", {"words": [" a ", "bcd"]}).result == [1, 3]
    assert box.run("quote", {"sku": "A-1"}).result == "40 EUR"
    assert box.run("settle_invoice").result == "tx-81"

    trip = box.run("trip")
    assert page.bookings == {"flight", "hotel"}
    box.client.signal(trip.id, "visa", False)
    assert (box.finish(trip.id).state, page.bookings) == ("failed", set())

    account = box.run("account")
    for _ in range(101):
        box.client.signal(account.id, "deposit", 2)
    assert box.finish(account.id).args == {"balance": 200}


def test_a_patched_deploy_passes_the_check_and_an_unpatched_one_does_not(load, box, terminal):
    patched = block("steps", "def lengths") + "\n" + block("steps", "ctx.patched")
    load(patched.replace('ctx.patched("warn first")', "False"))
    task = box.run("collect", {"customer": "acme"})
    terminal.env["RUNLANE_DATABASE_URL"] = box.url
    [check] = commands(block("steps", "runlane check"))
    terminal.write("jobs.py", patched)
    assert "Would stop or fail: 0." in terminal.run(check)
    terminal.write("jobs.py", patched.replace('ctx.patched("warn first")', "True"))
    assert task.id in terminal.run(check, status=1)


def test_a_person_reviews_effects_in_doubt(app, box, terminal):
    answers = [TimeoutError(), TimeoutError(), {"id": "second try"}]

    def pay():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    @app.task
    async def settle(ctx):
        return await ctx.effect("pay", pay)

    paid, unpaid = box.run(settle), box.run(settle)
    terminal.env["RUNLANE_DATABASE_URL"] = box.url
    listing, happened, not_happened = commands(block("steps", "tasks review"))
    listed = terminal.run(listing)
    assert paid.id in listed and unpaid.id in listed
    terminal.run(happened.replace("TASK_ID", paid.id))
    terminal.run(not_happened.replace("TASK_ID", unpaid.id))
    assert [box.finish(task.id).result for task in (paid, unpaid)] == [{"id": "tx-81"}, {"id": "second try"}]


def test_a_release_needs_its_quorum_and_children_are_joined(load, box):
    load(block("waiting", "async def release"), block("waiting", "async def sum_of_squares"))
    task = box.run("release", {"version": "1.0"})
    [approval] = box.client.approvals()
    box.client.approve(approval.id, by="release-manager")
    assert box.finish(task.id).state == "waiting_approval"
    box.client.approve(approval.id, by="on-call")
    assert box.finish(task.id).result == "released"
    assert box.run("sum_of_squares", {"count": 4}).result == 14


def test_a_tenants_limits_hold(app, box, apply):
    @app.task
    async def broken(ctx):
        raise Permanent("It always fails.")

    apply(block("limits", "pause_after_failures"))
    tasks = [box.client.enqueue(broken, tenant="acme", session="s") for _ in range(4)]
    box.drain()
    assert [box.client.get(task.id).state for task in tasks] == ["failed"] * 3 + ["queued"]
    with pytest.raises(RunlaneError, match="second"):
        for _ in range(200):
            box.client.enqueue(broken, tenant="acme", session="flood")


def test_the_example_tests_pass(load, runlane_sandbox):
    page = load(block("testing", "runlane_sandbox"))
    tests = [test for name, test in inspect.getmembers(page) if name.startswith("test_")]
    assert tests
    for test in tests:
        test(runlane_sandbox)
