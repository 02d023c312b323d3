"""The plan's moves and the meta-reasoner's choices, with no database: the test says how each task ends."""

import json
import random
from types import SimpleNamespace

import pytest

from runlane import BudgetExceeded, InvalidInput, Plan, Step
from runlane.goals import Drifted, Infeasible, failures, plans, reasoning, register_reasoner, register_strategy, tree
from runlane.goals.advance import Advance
from runlane.goals.models import PlanNode


class Play:
    def __init__(self, plan, planner=None, reasoner="rules", max_adaptations=5):
        root = PlanNode.model_validate(plans.written(plan))
        self.goal = SimpleNamespace(
            plan=root, planner=planner, reasoner=reasoner, max_adaptations=max_adaptations, args={}, turns=1
        )
        self.live, self.ended, self.proposals, self.started, self.cancelled = {}, {}, {}, [], []
        self.advance()

    @property
    def root(self):
        return self.goal.plan

    @property
    def running(self):
        return sorted(task["name"] for task in self.live.values())

    @property
    def choices(self):
        return [(made.failure.task, made.choice) for node in self.root.walk() for made in node.adaptations]

    def advance(self):
        advance = Advance(self.goal, self.ended, self.proposals)
        advance.run()
        self.goal.plan = PlanNode.model_validate_json(advance.root.model_dump_json(exclude_defaults=True))
        self.cancelled += [self.live.pop(id)["name"] for id in advance.cancels]
        self.live |= advance.starts
        self.started += [task["name"] for task in advance.starts.values()]

    def task(self, name):
        return next(task for task in self.live.values() if task["name"] == name)

    def end(self, name, how="succeeded", result=None):
        """`how` is a final state, or the kind of a failure."""
        id = self.live.pop(self.task(name)["id"])["id"]
        failed = how not in ("succeeded", "cancelled")
        ending = {"state": "failed" if failed else how, "kind": how if failed else None, "outcome": None}
        self.ended[id] = ending | {"error": f"{name} broke" if failed else None}
        if how == "succeeded":
            self.proposals[id] = json.dumps(result)
        self.advance()
        return self


@pytest.fixture(autouse=True)
def own_registries(monkeypatch):
    monkeypatch.setattr(reasoning, "_reasoners", dict(reasoning._reasoners))
    monkeypatch.setattr(reasoning, "_strategies", dict(reasoning._strategies))


def steps(names):
    return [Step(name) for name in names]


@pytest.mark.parametrize("how", ["transient", "knowledge", "infeasible", "cancelled"])
def test_under_all_a_lost_step_fails_every_compound_above_it(how):
    play = Play(Plan("top", [Plan("inner", steps("ab")), Step("c"), Step("d", after=["inner"])])).end("a", how)
    assert [node.state for node in play.root.walk()][:2] == ["failed", "failed"]
    assert (play.running, sorted(play.cancelled), sorted(play.started)) == ([], ["b", "c"], ["a", "b", "c"])


@pytest.mark.parametrize(("need", "winners"), [("first", "b"), (2, "bc"), (3, "bcd")])
def test_the_other_compounds_succeed_at_their_threshold_and_cancel_the_rest(need, winners):
    play = Play(Plan("top", steps("abcde"), need=need)).end("a", "infeasible")
    for name in winners:
        assert play.root.state == "running"
        play.end(name)
    assert (play.root.state, play.cancelled) == ("succeeded", [name for name in "bcde" if name not in winners])


def test_a_threshold_that_is_out_of_reach_fails_at_once():
    play = Play(Plan("top", [*steps("ab"), Step("c", after=["a"])], need=2)).end("a", "cancelled")
    assert (play.root.state, play.cancelled) == ("failed", ["b"])


def test_the_reasoner_is_asked_only_when_the_trigger_says_so():
    asked = []
    register_reasoner("spy", lambda critique: asked.append(critique.step) or "concede")
    play = Play(Plan("top", steps("abcd"), need=2), reasoner="spy").end("a").end("b", "knowledge").end("c", "transient")
    assert asked == []
    assert (play.end("d", "knowledge").root.state, len(asked)) == ("failed", 1)


@pytest.mark.parametrize(
    ("kind", "choice", "running"),
    [("transient", "persist", []), ("knowledge", "repair", ["a2", "b"]), ("infeasible", "concede", [])],
)
def test_the_choice_follows_the_kind_of_failure(kind, choice, running):
    play = Play(Plan("top", [Step("a", alternatives=["a2"]), Step("b")]), planner="think").end("a", kind)
    assert (play.choices, play.running) == ([("a", choice)], running)


def test_a_repeat_in_a_compound_replans_it_and_finished_steps_are_not_run_again():
    plan = Plan("top", [Step("a"), Step("b", alternatives=["b2", "b3"]), Step("c"), Step("d")])
    play = Play(plan, planner="think").end("a").end("b", "knowledge").end("b2", "knowledge")
    critique = play.task("think")["critique"]
    assert (critique["step"], critique["task"], critique["error"]) == ("b", "b2", "b2 broke")
    assert (critique["tried"][0]["failure"]["task"], critique["finished"]) == ("b", ["a"])

    play.end("think", result={"name": "new", "steps": ["c", "e"]})
    assert (play.running, play.cancelled) == (["c", "e"], ["d"])
    play.end("e", "knowledge").end("think", result={"name": "newer", "steps": ["a", "c", "f"]}).end("c").end("f")
    assert play.root.state == "succeeded"
    assert play.started == ["a", "b", "c", "d", "b2", "think", "e", "think", "f"]
    assert play.choices == [("b", "repair"), ("b2", "replan"), ("e", "replan")]


@pytest.mark.parametrize("most", [0, 2, 5])
def test_it_concedes_at_the_limit_of_adaptations(most):
    play = Play(Plan("top", [Step("t0", alternatives=[f"t{n}" for n in range(1, 9)]), Step("b")]), max_adaptations=most)
    for n in range(most + 1):
        play.end(f"t{n}", "knowledge")
    assert [choice for _, choice in play.choices] == ["repair"] * most + ["concede"]
    assert (play.root.state, play.cancelled) == ("failed", ["b"])
    assert f"limit of {most} adaptations" in play.root.error


@pytest.mark.parametrize(
    ("ending", "words"),
    [({"how": "knowledge"}, "think broke"), ({"result": None}, "this one is empty"), ({"result": "b"}, "mapping")],
)
def test_a_planner_that_gives_no_plan_concedes(ending, words):
    play = Play(Plan("top", steps("a")), planner="think").end("a", "knowledge").end("think", **ending)
    assert play.root.state == "failed"
    assert words in play.root.error


def test_reasoners_and_strategies_plug_in_by_name():
    register_reasoner("halver", lambda critique: "halve")
    register_strategy("halve", lambda critique: Step(critique.task, {"size": critique.args["size"] // 2}))
    play = Play(Plan("top", [Step("a", {"size": 8})]), reasoner="halver").end("a", "transient")
    assert (play.choices, json.loads(play.task("a")["args"])) == ([("a", "halve")], {"size": 4})

    with pytest.raises(InvalidInput, match="Did you mean 'halver'"):
        Play(Plan("top", steps("a")), reasoner="halvor").end("a", "knowledge")
    with pytest.raises(InvalidInput, match="built in"):
        register_strategy("concede", print)


def test_any_plan_comes_to_an_end_with_nothing_running_and_no_finished_step_repeated():
    def compound(rng, name, depth):
        parts = []
        for n in range(rng.randint(1, 4)):
            after = [part.name for part in parts if rng.random() < 0.3]
            own = f"{name}.{n}"
            nested = depth and rng.random() < 0.3
            alternatives = [f"{own}+{k}" for k in range(rng.randint(0, 2))]
            parts.append(
                Plan(own, compound(rng, own, depth - 1).steps, need=rng.choice(["all", "first"]), after=after)
                if nested
                else Step(own, after=after, alternatives=alternatives)
            )
        return Plan(name, parts, need=rng.choice(["all", "all", "first", rng.randint(1, len(parts))]))

    ends = set()
    for seed in range(200):
        rng = random.Random(seed)
        play, done = Play(compound(rng, "p", 2), planner=rng.choice([None, "think"])), set()
        while play.running:
            assert play.root.state in ("running", "replanning"), seed
            assert not done.intersection(play.running), seed
            name = rng.choice(play.running)
            how = rng.choice(["succeeded"] * 7 + ["knowledge"] * 3 + ["transient", "infeasible", "cancelled"])
            if name == "think":
                play.end(name, how, plans.written(compound(rng, play.task(name)["critique"]["compound"]["name"], 1)))
            else:
                done |= {name} if how == "succeeded" else set()
                play.end(name, how)
        assert tree.refinements(play.root) <= 5, seed
        ends.add(play.root.state)
    assert ends == {"succeeded", "failed"}


def caused(error, cause):
    error.__cause__ = cause
    return error


def having(**attributes):
    return type("SomeError", (Exception,), attributes)()


def test_an_error_declares_its_kind_or_a_rule_gives_it():
    kinds = {
        "transient": [
            TimeoutError(),
            ConnectionResetError(),
            having(status_code=503),
            having(response=SimpleNamespace(status_code=429)),
            caused(RuntimeError(), TimeoutError()),
            having(failure_kind="transient"),
        ],
        "knowledge": [KeyError(), having(status_code=404), caused(Drifted("No."), TimeoutError())],
        "infeasible": [Infeasible("No."), BudgetExceeded("No."), ExceptionGroup("", [KeyError(), Infeasible("No.")])],
    }
    for kind, errors in kinds.items():
        assert [failures.kind_of(error) for error in errors] == [kind] * len(errors)
    assert failures.kind_of_ending({"state": "dead_letter", "outcome": "timed_out", "kind": None}) == "transient"


def test_a_plan_that_cannot_run_is_refused_as_it_is_built():
    for words, data in [
        ("one or more steps", {"steps": []}),
        ("Did you mean 'steps'", {"step": ["a"]}),
        ("from 1 to 2, not 3", {"steps": ["a", "b"], "need": 3}),
        ("not True", {"steps": ["a"], "need": True}),
        ("two steps named 'a'", {"steps": ["a", "a"]}),
        ("Did you mean 'build'", {"steps": ["build", {"task": "b", "after": ["biuld"]}]}),
        ("wait for each other", {"steps": [{"task": "a", "after": ["b"]}, {"task": "b", "after": ["a"]}]}),
        ("Did you mean 'alternatives'", {"steps": [{"task": "a", "alternative": ["b"]}]}),
        ("more than 200 steps", {"steps": [str(n) for n in range(10_000)]}),
        ("nested 8 deep", json.loads('{"name": "p", "steps": [' * 9 + '"a"' + "]}" * 9)),
    ]:
        with pytest.raises(InvalidInput, match=words):
            plans.read({"name": "p"} | data)
