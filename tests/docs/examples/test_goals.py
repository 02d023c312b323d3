"""Goals and plans."""

import json
import re
import textwrap

import pytest

from runlane import Plan, Step
from runlane.goals import Drifted
from tests.docs.blocks import block, shape

pytestmark = pytest.mark.docs


def test_the_goal_completes_on_its_second_turn(load, box):
    goal = load(block("goals", "def start")).start(box.client)
    box.drain()
    goal = box.client.goal(goal.id)
    assert (goal.status, goal.turns) == ("completed", 2)


def test_the_point_is_asked_before_a_goal_goes_on(load, box, apply):
    apply(block("goals", "goal_continuation"))
    goal = load(block("goals", "def start")).start(box.client)
    box.drain()
    assert box.client.goal(goal.id).status == "completed"
    assert {(it.point, it.mode) for it in box.client.decisions()} == {("goal_continuation", "enforce")}


def test_a_schedule_starts_the_goal(load, box, apply):
    load(block("goals", "def start"))
    apply(block("goals", "monthly-close"))
    box.client.trigger_schedule("monthly-close")
    box.drain()
    box.advance(minutes=11)
    box.drain()
    [goal] = box.client.goals()
    assert (goal.title, goal.status) == ("Close the month", "completed")


def test_the_plan_is_repaired_and_drawn_as_shown(load, box, terminal):
    goal = load(block("plans", "def start")).start(box.client)
    box.drain()
    assert box.client.goal(goal.id).status == "completed"
    terminal.env["RUNLANE_DATABASE_URL"] = box.url
    drawn = re.sub(r",? +(task )?ID", "", shape(terminal.run(f"runlane goals show {goal.id}")))
    assert textwrap.indent(block("plans", "├─ build"), "  ") in drawn


def test_a_plan_is_read_from_a_file(load, box, terminal):
    load(block("plans", "def start"))
    terminal.write("plan.json", block("plans", '"steps":'))
    terminal.env["RUNLANE_DATABASE_URL"] = box.url
    terminal.run(f"runlane goals create Release --plan plan.json --args '{json.dumps({'version': '1.0'})}'")
    box.drain()
    assert [goal.status for goal in box.client.goals()] == ["completed"]
    assert [task.state for task in box.client.tasks(name="audit_slow")] == ["succeeded"]


def test_a_reasoner_of_ones_own_halves_the_batch(load, box):
    page, tried = load(block("plans", "def start"), block("plans", "def halve")), []

    @page.app.task
    async def send(ctx, batch: int):
        tried.append(batch)
        if batch > 2:
            raise Drifted("The batch is too large")

    goal = box.client.create_goal("Send", Plan("all", [Step(send, {"batch": 8})]), reasoner="patient")
    box.drain()
    assert (box.client.goal(goal.id).status, tried) == ("completed", [8, 4, 2])
