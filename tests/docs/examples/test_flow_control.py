import pytest

from runlane import NewTask
from tests.docs.blocks import block, commands

pytestmark = pytest.mark.docs


def test_the_limits_and_their_commands(load, box, terminal):
    page = load(
        block("flow-control", "model_tokens = Limit"),
        block("flow-control", "async def import_account"),
        block("flow-control", "async def reindex"),
    )
    assert box.run(page.digest, {"customer_id": 7, "text": "Dear all"}).result == "Dear all"
    burst = [NewTask("import_account", {"account": "a"})] * 2 + [NewTask("reindex", {"page": "home"})] * 2
    ends = [box.finish(task).state for task in box.client.enqueue_many(burst)]
    assert ends == ["succeeded", "cancelled", "cancelled", "succeeded"]

    terminal.env["RUNLANE_DATABASE_URL"] = box.url
    listing, change, reset = commands(block("flow-control", "limits set"))
    terminal.run(change)
    assert "10 (declared: 2)" in terminal.run(listing)
    terminal.run(reset)
    assert {limit.tenant for limit in box.client.limits()} == {None}

    of_queue, of_name, pauses, resume = commands(block("flow-control", "limits resume"))
    assert "the task name 'digest' in the tenant 'acme'" in terminal.run(f"{of_queue}\n{of_name}\n{pauses}")
    assert "Check the spelling" in terminal.run("runlane limits pause --name digets")
    assert "nothing was resumed" in terminal.run("runlane limits resume --name digest")
    assert "Still paused: the task name 'digest'" in terminal.run(resume)
    tasks = [box.run(page.digest, {"customer_id": 7, "text": ""}, tenant=tenant) for tenant in ("acme", "other")]
    assert [task.state for task in tasks] == ["queued", "succeeded"]
