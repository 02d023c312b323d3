"""No later turn and no alternative silently repeats an effect."""

import asyncio
import importlib
import json
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from secrets import token_hex as token

import psycopg
import pytest
from pydantic import BaseModel, Field

from runlane import Conflict, Plan, Step
from runlane.goals import Drifted, current_goal
from runlane.goals.fresh import FreshIds, Mask
from runlane.goals.id_makers import makes_ids
from tests.support.hosted import admin_url


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    async def pay(invoice: int) -> Decimal:
        await asyncio.sleep(0.05)
        paid.append(invoice)
        return Decimal(len(paid))

    return pay


def test_a_later_turn_stops_for_review_unless_the_effect_is_once_or_repeatable(app, box, pay, paid):
    receipts, client = {}, box.client

    @app.task
    async def work(ctx):
        goal = current_goal(ctx)
        await ctx.effect("note", str, goal.turn)
        receipts[goal.turn] = await ctx.effect("pay", lambda: pay(len(goal.title)))

    goal = client.create_goal("Pay", work, max_turns=3)
    box.drain()
    [question] = client.questions()
    assert (question.kind, question.name, question.answers, paid) == ("repeat", "pay", ["same", "go_on"], [3])
    assert f"In turn 1, task {goal.id} made" in client.why(question.task_id).reasons[0].text
    with pytest.raises(Conflict, match="awaits review"):
        client.complete_goal(goal.id)
    client.review(question.task_id, same=True, by="auditor")
    box.drain()
    assert client.timeline(question.task_id).steps[-1].recalled == goal.id
    assert client.review_many(kind="repeat", same=False, by="auditor").changed == 1
    box.drain()
    assert (receipts, paid) == ({1: Decimal(1), 2: Decimal(1), 3: Decimal(2)}, [3, 3])

    for declared, count in [("once", 1), ("repeatable", 3)]:
        paid.clear()
        client.create_goal("Pay", work, max_turns=3, **{declared: ["pay"]})
        box.drain()
        assert (len(paid), receipts[3], client.questions()) == (count, Decimal(count), [])


@pytest.mark.parametrize("once", [[], ["pay"]])
def test_a_fresh_id_hides_no_repeat_and_only_a_person_can_call_it_the_same(app, box, pay, paid, once):
    @app.task
    async def work(ctx):
        await ctx.effect("pay", lambda invoice, request: pay(invoice), 7, f"request-{ctx.uuid()}")

    goal = box.client.create_goal("Pay", work, max_turns=3, once=once)
    for same, expected in (True, [7]), (False, [7, 7]):
        box.drain()
        [question] = box.client.questions()
        assert (question.kind, "but for a new id or the time" in question.message, paid) == ("repeat", True, [7])
        box.client.review(question.task_id, same=same, by="auditor")
        box.drain()
        assert paid == expected
    assert box.client.goal(goal.id).status == "exhausted"


STAMPS = {
    "hex": lambda ctx, _: ctx.uuid().hex,
    "short": lambda ctx, _: f"REF{ctx.uuid().hex[:10].upper()}",
    "number": lambda ctx, _: ctx.uuid().int,
    "key": lambda ctx, _: ctx.idempotency_key("pay").replace("-", ""),
    "task": lambda ctx, _: [ctx.task_id, current_goal(ctx).id],
    "now": lambda ctx, _: {"at": ctx.now()},
    "text": lambda ctx, _: f"Paid at {ctx.now().isoformat()}.",
    "compact": lambda ctx, _: f"pay-{ctx.now():%Y%m%d%H%M%S%f}",
    "seconds": lambda *_: time.time(),
    "nanoseconds": lambda *_: time.time_ns(),
    "expiry": lambda ctx, _: ctx.now() + timedelta(days=30),
    "beside a fixed time": lambda ctx, begun: (begun, ctx.now()),
}
CHOICES = {
    "invoice": lambda turn, _: uuid.UUID(int=turn + 2**120, version=4),
    "account": lambda turn, _: 4_000_000_000 + turn,
    "day": lambda turn, begun: begun.date() - timedelta(days=4 - turn),
    "slot": lambda turn, begun: begun.replace(second=0, microsecond=0) + timedelta(days=1, minutes=turn),
    "record": lambda turn, begun: begun - timedelta(days=turn),
}


def test_only_what_is_new_with_each_turn_makes_no_other_call(app, box, paid):
    begun = datetime.now(UTC)

    @app.task
    async def work(ctx, way):
        value = STAMPS[way](ctx, begun) if way in STAMPS else CHOICES[way](current_goal(ctx).turn, begun)
        if way in ("seconds", "nanoseconds"):  # which would be another in a replay
            value = await ctx.step("time", STAMPS[way])
        await ctx.effect("pay", lambda way, _: paid.append(way), way, value)

    @app.task
    async def own_id(ctx):
        await ctx.effect("pay", lambda _: paid.append("own"), await ctx.step("id", lambda: uuid.uuid4().hex))

    @app.task
    async def child(ctx, reference):
        await ctx.effect("pay", lambda _: paid.append("child"), reference)

    @app.task
    async def parent(ctx):
        await ctx.join([await ctx.spawn(child, {"reference": ctx.uuid().hex})])

    for task, args in [*((work, {"way": way}) for way in STAMPS | CHOICES), (own_id, None), (parent, None)]:
        box.client.create_goal("Pay", task, args, max_turns=2)
    box.drain()
    assert sorted(paid) == sorted([*STAMPS, "own", "child", *CHOICES, *CHOICES])
    assert [it.kind for it in box.client.questions()] == ["repeat"] * (len(STAMPS) + 2)


def reference():
    return f"REF-{token(16)}"


class Payment(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


class Batch(BaseModel):
    payments: list[Payment] | None


@dataclass
class Refund:
    id: str = field(default_factory=lambda: reference())


class Till:
    def open(self):
        return self._number()

    @staticmethod
    def _number():
        return reference()

    def close(self):
        return "Closed."


def test_an_id_from_a_helper_or_a_default_hides_no_repeat(app, box, paid):
    @app.task
    async def helped(ctx):
        await ctx.effect("pay", lambda _: paid.append("helper"), await ctx.step("id", reference))

    @app.task
    async def defaulted(ctx):
        await ctx.effect("pay", lambda _: paid.append("default"), Payment())

    for task in helped, defaulted:
        box.client.create_goal("Pay", task, max_turns=2)
    box.drain()
    assert (sorted(paid), [it.kind for it in box.client.questions()]) == (["default", "helper"], ["repeat"] * 2)


def test_a_handler_makes_ids_if_the_code_that_it_uses_does():
    till = Till()

    def given(ctx, batch: Batch): ...

    for handler in given, lambda: Refund(), lambda: Batch(payments=[{}]), lambda: till.open(), lambda: Till().open():
        assert makes_ids(handler, print)
    for handler in lambda: till.close(), lambda: uuid.UUID(int=1), lambda: Plan, lambda ctx: ctx.uuid():
        assert not makes_ids(handler, print)
    assert not makes_ids(lambda ctx: ctx.effect("open", till.open), till.open)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y%m%d_%H%M%S", "%Y-%m-%dT%H:%M:%SZ", "%H:%M:%S"])
def test_a_time_is_read_in_the_usual_forms(form):
    mask, before = Mask(FreshIds(), set()), time.time()
    assert mask(f"At {time.strftime(form, time.gmtime())}, 12 of 99:99.") == "At \0time, 12 of 99:99."
    [found] = mask.times
    assert before - time.time() - found["unit"] - 1 <= found["ahead"] <= 0


def test_a_call_that_has_the_same_times_is_the_same_call_however_it_is_written(app, box, paid):
    def book(day):
        paid.append(day)

    @app.task
    async def work(ctx):
        day = "2031-05-04"
        await (ctx.effect("book", book, day) if current_goal(ctx).turn == 1 else ctx.effect("book", book, day=day))

    goal = box.client.create_goal("Book", work, max_turns=2, once=["book"])
    box.drain()
    assert (box.client.goal(goal.id).status, len(paid)) == ("exhausted", 1)


@pytest.mark.parametrize("by", ["repair", "replan"])
def test_the_step_that_takes_a_failed_ones_place_gets_what_that_has_done(app, box, pay, paid, by):
    @app.task
    async def child(ctx):
        await ctx.effect("pay", pay, 7)

    @app.task
    async def first(ctx):
        await ctx.join([await ctx.spawn(child)])
        await ctx.effect("pay", pay, 8)
        await ctx.effect("pay", pay, 8)
        await ctx.options(undo=lambda _: paid.remove(9)).effect("pay", pay, 9)
        raise Drifted("The post is on strike.")

    @app.task
    async def second(ctx):
        receipts = [await ctx.effect("pay", pay, invoice=invoice) for invoice in (7, 8, 8, 9)]
        await ctx.sleep(0.001)
        return receipts

    @app.task
    async def think(ctx):
        return Plan("again", [Step(second)])

    plan = Plan("p", [Step(first, alternatives=[second] if by == "repair" else [])])
    goal = box.client.create_goal("Pay", plan, planner=think)
    box.drain()
    box.advance(1)  # past the sleep, which after a new plan is no longer the first turn's
    box.drain()
    assert (box.client.goal(goal.id).status, paid) == ("completed", [7, 8, 8, 9])
    assert box.client.tasks(name="second")[0].result == ["1", "2", "3", "4"]


def test_steps_side_by_side_each_act_unless_the_effect_is_once(app, box, pay, paid):
    @app.task
    async def work(ctx):
        await asyncio.gather(ctx.effect("pay", pay, 7), ctx.effect("pay", pay, 7))

    for once, count in [([], 6), (["pay"], 1)]:
        paid.clear()
        goal = box.client.create_goal("Pay", Plan("p", [Step(work, name=name) for name in "abc"]), once=once)
        box.drain()
        assert (box.client.goal(goal.id).status, len(paid)) == ("completed", count)


def test_an_effect_in_doubt_is_neither_made_again_nor_taken_for_done(app, box, paid):
    def charge():
        paid.append("charge")
        raise TimeoutError

    @app.task
    async def child(ctx):
        return await ctx.effect("charge", charge)

    @app.task
    async def work(ctx):
        await ctx.spawn(child)

    box.client.create_goal("Pay", work, max_turns=2, once=["charge"])
    box.drain()
    asked = {question.kind: question for question in box.client.questions()}
    assert "whether that stands is not known" in asked["repeat"].message
    box.client.review(asked["doubt"].task_id, happened=True, result="tx-1", by="auditor")
    box.client.retry(asked["repeat"].task_id)
    box.drain()
    assert ([task.result for task in box.client.tasks(name="child")], paid) == (["tx-1"] * 2, ["charge"])


@pytest.mark.parametrize("stored_as", ["pay", "outer#1/pay", "support pay call_1 0123456789 (2)"])
def test_an_effect_from_before_the_upgrade_stops_a_call_of_its_name(app, box, sql, pay, paid, stored_as):
    @app.task
    async def child(ctx):
        return await ctx.effect("pay", pay, 7)

    @app.task
    async def work(ctx):
        await ctx.effect(f"note {current_goal(ctx).turn}", str, "begun")
        await ctx.join([await ctx.spawn(child)])

    goal = box.client.create_goal("Pay", work, max_turns=2, cooldown=60, once=["pay"])
    box.drain()
    sql("DELETE FROM runlane.goal_effect")
    sql(f"UPDATE runlane.step SET digest = NULL, call = NULL, name = '{stored_as}' WHERE name = 'pay'")
    sql(importlib.import_module("runlane.ledger.migrations.versions.0014_goal_effects").EARLIER_EFFECTS)
    box.advance(60)
    box.drain()
    [question] = box.client.questions()
    assert (question.kind, question.name, "kept no arguments" in question.message) == ("repeat", "pay", True)
    box.client.review(question.task_id, same=True, by="auditor")
    box.drain()
    assert (box.client.goal(goal.id).status, box.client.get(question.task_id).result, paid) == ("exhausted", "1", [7])


def test_a_new_effect_reads_as_much_after_200_others_as_after_20(url, client, hand):
    claim = "SELECT runlane.claim_goal_effect(%s, %s, %s, '')"
    counters = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 'runlane'::regnamespace
    """
    client.create_goal("Long", "job")
    run, read = hand.next(), []
    with psycopg.connect(admin_url(url)) as connection:
        for number in range(201):
            effect = dict.fromkeys(("key", "digest", "named_digest"), str(number))
            effect |= {"task_id": run.id, "name": "pay", "step": "pay", "occurrence": number, "is_tool": False}
            before = connection.execute(counters).fetchone()[0] if number in (20, 200) else None
            connection.execute(claim, [*run.access, json.dumps(effect)])
            if before is not None:
                read.append(connection.execute(counters).fetchone()[0] - before)
        connection.rollback()
    assert 0 < read[1] <= 2 * read[0]
