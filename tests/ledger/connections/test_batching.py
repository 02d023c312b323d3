"""Callers that share a statement share only the faults that none of them caused."""

import asyncio
import json

import pytest

from runlane.ledger.connections.batching import Batches
from runlane.ledger.connections.errors import Outage
from runlane.ledger.ops import Batched
from runlane.schemas.errors import DatabaseRefused, InvalidInput


@pytest.mark.parametrize(
    ("error", "failing"),
    [
        (InvalidInput("No."), [4]),
        (DatabaseRefused("Its value is nested too deeply."), [4]),
        (DatabaseRefused("The disk is full.", "disk_full"), [1, 3, 4, 5]),
        (Outage("No primary."), [1, 3, 4, 5]),
    ],
)
def test_a_refusal_or_a_cancellation_is_for_one_caller_and_an_outage_for_all(error, failing):
    written = []

    async def execute(query):
        await asyncio.sleep(0)
        if 4 in (items := json.loads(query.params["items"])):
            raise error
        written.extend(items)
        return [{"n": n, "item": item} for n, item in enumerate(items, 1)]

    async def ask():
        batches = Batches()
        calls = [asyncio.create_task(batches.ask(Batched("SQL", str(n)), execute)) for n in range(6)]
        await asyncio.sleep(0)
        calls[0].cancel()  # in flight
        calls[2].cancel()  # in line
        return await asyncio.gather(*calls, return_exceptions=True)

    answers = asyncio.run(ask())
    assert [n for n, it in enumerate(answers) if it is error] == failing
    assert [it[0]["item"] for it in answers if isinstance(it, list)] == written == sorted({1, 3, 5} - {*failing})
