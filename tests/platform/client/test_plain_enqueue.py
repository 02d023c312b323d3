"""One task that is due now is written by a routine of its own, which must store what the general one does."""

import pytest

from runlane import NewTask

STORED = """
SELECT to_jsonb(t) - '{id,key,ticket,place,created_at,joined_at}'::text[], t.key IS NULL, t.place = t.ticket,
    t.created_at - t.joined_at BETWEEN '0' AND '1 minute', to_jsonb(o) - '{task_id,position,offered_at}'::text[]
FROM runlane.task t JOIN runlane.outbox o ON o.task_id = t.id WHERE t.id = %s
"""


@pytest.mark.parametrize("name", ["mail", "unheard_of"])
@pytest.mark.parametrize(
    "options",
    [{}, {"tenant": "acme", "session": "s", "key": "k", "queue": "slow", "priority": -3, "created_by": "ops"}],
)
def test_a_task_is_stored_alike_alone_and_in_a_batch(either, sql, name, options):
    sql("INSERT INTO runlane.handler VALUES ('mail', 'letters', '{}')")
    args = {"b": 1.0, "a": "é"}

    alone = either.enqueue(name, args, **options)
    keyed = {"key": "another"} if "key" in options else {}
    batched, _ = either.enqueue_many([NewTask(name, args, **options | keyed), NewTask("other")])

    [stored] = sql(STORED, alone.id)
    assert [stored] == sql(STORED, batched)
    assert alone == either.get(alone.id)
