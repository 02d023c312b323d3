import time
from contextlib import closing
from types import SimpleNamespace

import psycopg

from runlane.ledger.connections.database import Database
from runlane.ledger.retention import retention
from runlane.schemas import ids
from tests.routing.support import ask, chat, fixed


def test_receipts_go_with_their_task_and_those_without_one_after_the_same_window(app, box, boxed, monkeypatch):
    @app.task
    async def answer(ctx, waits):
        await ctx.route("chat", chat(), ask)
        if waits:
            await ctx.wait_for("more")

    boxed.declare(fixed("small"))
    with monkeypatch.context() as earlier:  # pruning finds old tasks by their ids
        earlier.setattr(ids, "time", SimpleNamespace(time_ns=lambda: time.time_ns() - 3 * 86_400 * 10**9))
        earlier.setattr(ids, "_latest", 0)
        finished, waiting = (box.client.enqueue(answer, {"waits": waits}) for waits in (False, True))
    box.drain()
    outside = [boxed.route().id for _ in range(3)]
    [ended], [under_way] = box.client.receipts(finished.id), box.client.receipts(waiting.id)

    with psycopg.connect(box.url, autocommit=True) as connection, closing(Database(lambda: box.url)) as database:
        connection.execute("UPDATE runlane.receipt SET started_at = started_at - interval '2 days'")
        connection.execute("UPDATE runlane.task_row SET ended_at = ended_at - interval '2 days'")
        recent = boxed.route()

        def left_after_a_pass(window):
            boxed.apply(retention=window)
            while database.run(retention.prune(2)).more:
                pass
            return {id for (id,) in connection.execute("SELECT id::text FROM runlane.receipt")}

        assert left_after_a_pass("60h") == {ended.id, under_way.id, *outside, recent.id}
        assert left_after_a_pass("1d") == {under_way.id, recent.id}
