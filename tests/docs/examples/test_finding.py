import logging

import pytest

from tests.docs.blocks import block, commands

pytestmark = pytest.mark.docs


def test_a_failure_is_found_read_and_run_again(load, box, terminal, caplog):
    caplog.set_level(logging.INFO)  # as under `runlane worker`
    page = load(block("finding", "async def charge"))
    assert box.finish(page.task.id).tags == ["customer:42", "urgent"]

    terminal.env["RUNLANE_DATABASE_URL"] = box.url
    causes, listing, retry = commands(block("finding", "tasks causes"))
    (cause,) = box.client.causes()
    assert "Permanent: Order # has the amount #." in terminal.run(causes)
    assert page.task.id in terminal.run(listing.replace("CAUSE_ID", cause.id))
    assert "Retried 1 of 1" in terminal.run(retry.replace("CAUSE_ID", cause.id))
    box.drain()

    blocks = block("finding", "tasks logs"), block("finding", "tasks rerun")
    follow, rerun = (it.replace("TASK_ID", page.task.id) for it in blocks)
    assert "INFO [attempt 1] Charging order 7." in terminal.run(follow)
    assert box.finish(terminal.run(rerun).strip()).state == "succeeded"
