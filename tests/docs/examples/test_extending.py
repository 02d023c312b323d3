"""Middleware and resources."""

import pytest

from tests.docs.blocks import block

pytestmark = pytest.mark.docs


def test_each_failed_attempt_is_reported(load, box, caplog):
    load(block("extending", "class ReportErrors"))
    assert box.run("divide", {"by": 2}).result == 0.5
    task = box.run("divide", {"by": 0})
    reports = [record for record in caplog.records if record.name == "shop.errors"]
    assert [it.getMessage() for it in reports] == [f"divide failed in attempt {n} of task {task.id}" for n in (1, 2, 3)]
    assert reports[0].exc_info[0] is ZeroDivisionError


def test_a_client_raises_a_priority(load, box):
    page = load(block("extending", "class Favour"))
    assert box.client.get(page.task.id).priority == 10


def test_a_handler_reaches_the_lifespans_resource(load, box, capsys):
    load(block("extending", "class Prices"))
    assert box.run("quote", {"sku": "A-1"}).result == 40
    assert capsys.readouterr().out == "Closed.\n"
