"""Turns, stages and ratings."""

import json
from types import SimpleNamespace

import pytest

from runlane import Unavailable
from runlane.routing import heuristic, questions
from tests.routing.support import BRANCHES, CHAT, tool_round

LOW, MIDDLE, HIGH = [0.9, 0.1, 0], [0, 1, 0], [0, 0, 1]
SECOND = ("One", "Reply", "Two")


def user(text):
    return {"role": "user", "content": text}


def test_a_low_score_sends_the_next_turn_to_primary_once(setup, servers):
    setup.declare()
    first = setup.route("One")
    servers.answers["rating"] = LOW
    second = setup.route(*SECOND)
    assert (second.model, second.reason, second.simple_probability) == ("large", "low_score", 0.9)
    assert [[*request["questions"]] for request in servers.asked] == [["difficulty"], ["difficulty", "rating"]]
    rating = setup.client.receipt(first.id).rating
    assert (rating.score, rating.coverage, rating.rubric) == (pytest.approx(0.05), "complete", first.rubric)

    again = setup.route(*SECOND)
    assert (again.model, again.previous.ignored) == ("small", "it was not the last stage that ran")
    del servers.answers["rating"]
    third = setup.route(*SECOND, "Reply", "Three")
    assert (third.model, third.previous, setup.client.receipt(again.id).rating) == ("small", None, None)


def test_a_score_never_comes_from_the_decision_cache(setup, servers):
    setup.declare()
    for session, rating, model in [("first", LOW, "large"), ("second", HIGH, "small")]:
        servers.answers["rating"] = rating
        setup.route("One", session=session)
        assert setup.route(*SECOND, session=session).model == model
    assert [len(request["questions"]) for request in servers.asked] == [1, 2, 2]  # "One" was cached


def test_a_score_of_one_half_is_not_low(setup, servers):
    setup.declare()
    setup.route("One")
    servers.answers["rating"] = MIDDLE
    second = setup.route(*SECOND)
    assert (second.model, second.previous.score) == ("small", 0.5)


def test_the_floor_is_a_setting_of_the_route(setup, servers):
    for floor, rating, model in [(0.6, MIDDLE, "large"), (0, LOW, "small")]:
        setup.declare(CHAT | {"protection_floor": floor})
        setup.route("One", session=model)
        servers.answers["rating"] = rating
        second = setup.route(*SECOND, session=model)
        assert (second.model, second.protection_floor) == (model, floor)


def test_a_stored_low_score_gives_the_heuristic_no_protection(setup, servers):
    setup.declare()
    first = setup.route("One")
    servers.answers["rating"], servers.faults = LOW, {"large": 400, "huge": 400}
    with pytest.raises(Unavailable):
        setup.route(*SECOND)
    assert setup.client.receipt(first.id).rating.score < 0.5

    servers.faults = {"judge": 500}
    receipt = setup.route("One", "Reply", "Hello?")
    assert (receipt.model, receipt.source, receipt.previous) == ("small", "heuristic", None)


@pytest.mark.parametrize("change", ["category", "route", "model", "rubric", "cut to fit", "trimmed by the caller"])
def test_a_low_score_does_not_act_unless_all_its_conditions_hold(setup, servers, monkeypatch, change):
    setup.declare(BRANCHES, max_state_bytes=1000)
    easy = {"difficulty.code": [1, 0], "difficulty.other": [1, 0]}
    servers.answers = easy | {"category": {"code": 1}, "rating": LOW}
    setup.route("One", session="s")
    first = setup.route("One", *tool_round(), session="s")
    history, expected = [*tool_round(), "Reply"], "its evidence was incomplete"
    match change:
        case "category":
            servers.answers["category"], expected = {"other": 1}, "the category has changed"
        case "route":
            setup.apply(routes={"chat": BRANCHES | {"default": "code"}})
            expected = "the route has changed"
        case "model":
            setup.declare(BRANCHES, models={"small": {"name": "small-2"}})
            expected = "the route has changed"
        case "rubric":
            monkeypatch.setattr(questions, "_RUBRIC", "As a later release words it.")
            expected = "the rubric has changed"
        case "cut to fit":
            history = [tool_round()[0] | {"content": "long " * 200}, *history[1:]]
        case "trimmed by the caller":
            history = ["Reply"]

    second = setup.route("One", *history, "Two", session="s")
    assert (second.group, second.previous.ignored) == ("regular", expected)
    coverage = "partial" if "evidence" in expected else "complete"
    assert setup.client.receipt(first.id).rating.coverage == coverage


def test_only_the_last_stage_of_a_turn_is_rated(setup, servers):
    setup.declare()
    first = setup.route("One")
    servers.faults["small"] = 400
    second = setup.route("One", *tool_round("search"))
    third = setup.route("One", *tool_round("search"), *tool_round("pay", is_error=True))
    assert [(it.model, it.stage) for it in (second, third)] == [("tiny", second.id)] * 2

    servers.answers["rating"] = HIGH
    setup.route("One", *tool_round("search"), *tool_round("pay", is_error=True), "Sorry", "Two")
    state = servers.asked[-1]["state"]
    assert state["previous_stage"]["steps"] == [{"tool": "pay", "status": "error"}, {"assistant": "Sorry"}]
    assert state["earlier"] == [{"user": "One", "steps": [{"tool": "search", "status": "returned"}]}]
    assert [bool(setup.client.receipt(it.id).rating) for it in (first, second, third)] == [False, True, True]


def test_a_failed_call_is_not_a_low_score(setup, servers):
    setup.declare()
    servers.answers["rating"], servers.faults = LOW, dict.fromkeys(["small", "tiny", "large", "huge"], 400)
    with pytest.raises(Unavailable):
        setup.route("One")
    servers.faults = {}
    second = setup.route("One", "An error was shown", "Two")
    assert (second.model, [*servers.asked[-1]["questions"]]) == ("small", ["difficulty"])


def test_continuations_keep_their_group_and_model_and_a_new_message_is_judged_afresh(setup, servers):
    setup.declare()
    servers.faults["small"] = 400
    first = setup.route("Go", session="s")
    servers.faults, servers.answers["difficulty"] = {}, [0, 1]
    in_users_role = user([{"type": "tool_result", "tool_use_id": "call-lookup", "content": "found"}])
    from_an_sdk = SimpleNamespace(**tool_round()[0])
    for rest in (tool_round(), (from_an_sdk, in_users_role)):
        later = setup.route({"role": "system", "content": "It is later now."}, "Go", *rest, session="s")
        assert (later.model, later.turn, later.reason, later.simple_probability) == ("tiny", first.id, "simple", 0.9)
    assert len(servers.asked) == 1

    assert setup.route("Go", *tool_round(), "Done", "Go", session="s").model == "large"
    servers.answers["difficulty"] = [1, 0]
    assert setup.route("Go", *tool_round(), session="s").model == "large"
    assert setup.route("Go", "Done", "Thanks", session="s").model == "small"


def test_a_turn_belongs_to_one_session_of_one_tenant(setup):
    setup.declare()
    first = setup.route("Go", session="s")
    for scope in ({"session": "t"}, {"session": "s", "tenant": "acme"}, {}):
        assert setup.route("Go", *tool_round(), **scope).turn != first.id


def test_conversations_that_open_alike_and_have_no_session_are_not_taken_for_one(setup, servers):
    setup.declare()
    mine = setup.route("Go")
    servers.faults = {"small": 400, "tiny": 400}
    theirs = setup.route("Go")
    servers.faults, servers.answers["rating"] = {}, LOW
    later = setup.route("Go", *tool_round("search"))
    assert (theirs.model, later.model) == ("large", "small")
    assert setup.route("Go", "Their reply", "Two").previous is None
    assert [setup.client.receipt(it.id).rating for it in (mine, theirs)] == [None, None]

    # Once their messages differ, each is followed again, whatever the other does meanwhile.
    searched = "Go", *tool_round("search"), *tool_round("pay")
    assert setup.route(*searched).turn == later.id
    setup.route("Go", *tool_round("other"))
    assert setup.route(*searched, "Reply", "Two").reason == "low_score"


def test_a_turn_that_was_relayed_stays_in_primary(setup, servers):
    setup.declare()
    servers.faults = {"small": 400, "tiny": 400}
    setup.route("Go")
    servers.faults = {"large": 400}
    later = setup.route("Go", *tool_round())
    assert (later.model, later.relayed, servers.calls[3:]) == ("huge", True, ["large", "huge"])


def test_a_turn_whose_group_is_gone_is_decided_again(setup):
    setup.declare()
    setup.route("Go", session="s")
    setup.declare(CHAT | {"regular": ["tiny"]})
    assert setup.route("Go", *tool_round(), session="s").model == "tiny"
    setup.declare({"strategy": "fixed", "models": ["huge"]})
    assert setup.route("Go", *tool_round(), session="s").model == "huge"


def test_the_window_is_bounded_and_redacted_and_the_ledger_holds_no_text(setup, servers, sql):
    setup.declare(max_state_bytes=2000)
    history = [text for number in range(30) for text in (f"private question {number}", "private 答复" * 20)]
    system = {"role": "system", "content": "private instructions"}
    servers.faults["small"] = 400  # its error quotes the request
    setup.route(system, *history[:-1], *tool_round(), history[-1], user("My password: hunter2\x00"))

    [state] = [request["state"] for request in servers.asked]
    sent = json.dumps(state, ensure_ascii=False, separators=(",", ":"))
    assert 1000 < len(sent.encode()) <= 2000
    assert (state["earlier"][-1]["user"], state["earlier_is_partial"]) == ("private question 29", True)
    assert [word for word in ("hunter2", "instructions", "argument", "result") if word in sent] == []
    [(stored,)] = sql("SELECT r::text FROM runlane.receipt r")
    assert [word for word in ("private", "hunter2", "Hello") if word in stored] == []

    too_long = setup.route("long " * 500)
    assert (too_long.source, len(servers.asked)) == ("default", 1)
    assert "max_state_bytes" in too_long.fallback


@pytest.mark.parametrize(
    ("message", "simple"),
    [
        ("What time is it in Oslo?", True),
        ("Fix the typo in the title.", True),
        ("Hi there, thanks a lot!", True),
        ("Spell the prefix in insecurity.", True),
        ("Hello. A baker has 12 trays of 8 rolls and sells a third. How many are left?", None),
        ("What is 17 times 23?", None),
        ("What is seventeen times twenty-three?", None),
        ("三十七乘以四十二是什么", None),
        ("What is wrong here?\n```\nlock(a); lock(b)\n```", None),
        ("Hi\n```\nA train leaves at 9 and another at 10. When do they meet?\n```", None),
        ("Write a sonnet whose lines are all palindromes.", None),
        ("Summarise the legal position.", None),
        ("小明有三个苹果和五个梨", None),
        ("Translate this:\n```\ndesign security fix\n```", True),
        ("Find the root cause of this crash.", False),
        ("ＲＥＦＡＣＴＯＲ api.py and db.py", False),  # noqa: RUF001
        ("今天天气怎么样", True),
        ("请排查这个死锁的根本原因", False),
        ("重构整个项目", False),
        ("继续", None),
        ("Please continue.", None),
        ("この設計を見直してください", None),
        (" ", None),
    ],
)
def test_the_heuristic_reads_english_and_chinese_and_abstains_on_the_rest(message, simple):
    verdict = heuristic.judge(message)
    assert (verdict and verdict.simple) is simple
