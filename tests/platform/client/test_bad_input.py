import json
import re
from datetime import datetime
from functools import reduce
from typing import Any

import psycopg
import pytest
from pydantic import BaseModel

from runlane import Budget, InvalidInput, NewTask
from tests.support.lane import approval, approval_id

NAIVE = datetime(2100, 1, 1)  # noqa: DTZ001


def nested(depth):
    return reduce(lambda inner, _: {"in": inner}, range(depth), 1)


def circular():
    value = {}
    value["self"] = value
    return value


class Holder(BaseModel):
    held: Any


def doubled(hold):
    """Forty small objects that stand for a million million."""
    return reduce(lambda inner, _: hold(inner), range(40), [])


BAD_VALUES = [
    ({"a": ["x\x00"]}, "['a'][0] contains a NUL"),
    ({"x\x00": 1}, "contains a NUL"),
    ({"a": "\ud800"}, "['a'] contains a lone surrogate"),
    ({"a": float("nan")}, "['a'] is NaN"),
    ({"a": float("-inf")}, "['a'] is -Infinity"),
    ({"a": object()}, "['a'] is of type object"),
    ({"a": "x" * 2**24}, "is larger than 16 MiB"),
    ({"a": "€" * 6_000_000}, "is larger than 16 MiB"),
    ({"a": doubled(lambda it: [it, it])}, "is larger than 16 MiB"),
    ({"a": doubled(lambda it: (it, it))}, "is larger than 16 MiB"),
    ({"a": Holder(held=doubled(lambda it: [it, it]))}, "is larger than 16 MiB"),
    ({"a": [10**3999] * 10**5}, "is larger than 16 MiB"),
    (nested(65), "is nested more than 64 deep"),
    (circular(), "is nested more than 64 deep"),
]
BAD_NAMES = ["x" * 257, "x\x00", "\udfff", "", 7]
BAD_OPTIONS = {
    **dict.fromkeys(["name", "tenant", "session", "key", "created_by"], BAD_NAMES),
    **dict.fromkeys(["run_at", "deadline"], (NAIVE, "tomorrow", float("nan"), float("inf"), -1, True)),
    "args": [[1], "{}", 7],
    "queue": ["", "a b", "x" * 65],
    "priority": [2**31, 0.5, "1", None, True],
    "budget": [100, {"tokens": 100}],
    "on_failure": ["stop", None],
}


def test_a_bad_task_is_refused_by_field_with_nothing_written_and_the_transaction_usable(either, url):
    cases = [({"args": value}, f"^args.*{re.escape(why)}") for value, why in BAD_VALUES]
    cases += [({field: value}, f"^{field} ") for field, values in BAD_OPTIONS.items() for value in values]
    with psycopg.connect(url) as theirs:
        before = either.enqueue("job", connection=theirs)
        for options, why in cases:
            name = (options := dict(options)).pop("name", "job")
            with pytest.raises(InvalidInput, match=why):
                either.enqueue(name, connection=theirs, **options)
            with pytest.raises(InvalidInput, match=why.replace("^", r"^tasks\[1\]: ")):
                either.enqueue_many([NewTask("job"), NewTask(name, **options)], connection=theirs)
        after = either.enqueue("job", connection=theirs)
    assert either.tasks() == [after, before]


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), "5", True])
def test_a_budget_takes_only_finite_amounts_that_are_not_negative(amount):
    for measure in ("tokens", "tool_calls", "cost"):
        with pytest.raises(InvalidInput, match=f"^{measure} must be a finite number"):
            Budget(**{measure: amount})


def test_bad_input_to_any_other_method_names_the_field_and_changes_nothing(either, lane):
    task, wait = either.enqueue("job").id, approval()
    lane.suspend(*lane.claim(), wait)
    before = either.get(task), either.timeline(task), either.sessions()
    reviewed = {"id": task, "happened": True, "by": "auditor"}
    answered = {"id": approval_id(wait), "by": "auditor"}
    values = [value for value, _ in BAD_VALUES]
    for method, given, bad in [
        ("signal", {"id": task, "name": "go"}, {"name": BAD_NAMES, "value": values, "id": [None, 7]}),
        ("review", reviewed, {"by": BAD_NAMES, "result": values, "happened": ["no"], "effect": ["\x00"]}),
        ("review", reviewed, {"call": ["", "1", 7, "9" * 30 + "-1"], "correct": ["no"]}),
        ("review_many", {"name": "job", "happened": True, "by": "auditor"}, {"kind": ["odd"], "at_most": [-1]}),
        ("questions", {}, {"tenant": BAD_NAMES, "kind": [7], "after": ["x"], "limit": [-1]}),
        ("cancel", {"id": task}, {"clean_up": ["no"]}),
        ("cancel_many", {"name": "job"}, {"clean_up": ["no"]}),
        ("approve", answered, {"by": BAD_NAMES, "note": ["\x00", "\ud800", 7, "x" * 10_001]}),
        ("reject", answered, {"by": BAD_NAMES, "note": ["\x00"]}),
        ("retry", {"id": task}, {"from_step": ["\x00", 7], "repeat_effects": ["no"]}),
        ("wait", {"id": task}, {"timeout": [-1, float("nan"), "1"]}),
        ("tasks", {}, dict.fromkeys(["tenant", "session", "name"], BAD_NAMES) | {"state": ["done"], "limit": [-1]}),
        ("pause", {"session": "s"}, {"session": BAD_NAMES, "tenant": BAD_NAMES}),
        ("resume", {"session": "s"}, {"session": BAD_NAMES, "tenant": BAD_NAMES}),
        ("sessions", {}, {"tenant": BAD_NAMES, "limit": [None]}),
        ("approvals", {}, {"tenant": BAD_NAMES}),
        ("artifact", {"id": task}, {"name": BAD_NAMES}),
        ("enqueue_many", {}, {"tasks": [None, NewTask("job"), ["job"]]}),
        ("enqueue", {"task": "job"}, {"connection": ["postgresql://", object()]}),
    ]:
        for field, choices in bad.items():
            for value in choices:
                with pytest.raises(InvalidInput, match=rf"^(The task )?{field}\b"):
                    getattr(either, method)(**given | {field: value})
    assert (either.get(task), either.timeline(task), either.sessions()) == before


def test_any_other_text_works_as_a_name(either, lane):
    # Code points that do not compress, so that the longest names fill an index entry as far as any can.
    widest = "".join(chr(0x10000 + n * 104_729 % 0xF0000) for n in range(256))
    for text in ["a'b\"c;--", "%s %(id)s :id $1", "{a,b}", "NULL", "\\u0000\\", " ", "a\nb\t", "t/x/s/*", widest]:
        lane.limit(text, session_enqueues_per_second=1000, max_backlog=10, max_running=1)
        worker = lane.another(names=(text,), rate=1000)
        either.pause(text, tenant=text)
        task = either.enqueue(text, {text: text}, tenant=text, session=text, key=text)
        assert either.tasks(name=text, tenant=text, session=text) == [task]
        assert (task.name, task.tenant, task.session, task.key, task.args) == (*[text] * 4, {text: text})
        assert worker.claim() == []
        either.resume(text, tenant=text)
        assert worker.drain() == [task.id]
        worker.close()


def test_big_integers_key_order_and_the_spelling_of_numbers_survive(either, lane):
    value = {"zebra": 10**40 + 1, "a": -0.0, "mm": 1e22, "b": [1.0, 1, "😀"], "deepest": nested(63)}
    task = either.enqueue("job", value, key="k")
    [run] = lane.claim()
    lane.settle(run, result=value)
    again, stored = either.enqueue("job", value, key="k"), either.get(task.id)
    for found in (task.args, json.loads(run.args), stored.args, stored.result, again.result, either.tasks()[0].args):
        assert json.dumps(found) == json.dumps(value)


def test_bytes_sets_and_naive_datetimes_are_taken_and_shown_as_plain_json(either):
    task = either.enqueue("job", {"at": NAIVE, "ids": {1}, "raw": b"bytes"})
    assert json.loads(json.dumps(task.args)) == either.get(task.id).args
    assert (task.args["at"], task.args["ids"]) == ("2100-01-01T00:00:00", [1])


def test_args_of_exactly_the_limit_are_taken(client):
    text = "x" * (2**24 - len('{"a":""}'))
    assert client.get(client.enqueue("job", {"a": text}).id).args == {"a": text}
