"""What the page on routing's quality rests on."""

import json
from itertools import combinations
from statistics import mean

from benchmarks import routing
from runlane.routing import questions
from tests.docs.blocks import block

OUTCOMES = [(True, True)] * 5 + [(False, True)] * 3 + [(True, False), (False, False)]
ROWS = [{"state": "x" * size, "weak_correct": a, "strong_correct": b} for size, (a, b) in enumerate(OUTCOMES, 1)]


def test_random_routing_is_the_mean_of_every_draw_of_that_size():
    draws = [mean(pair[row in up] for row, pair in enumerate(OUTCOMES)) for up in combinations(range(10), 3)]
    share, cost, right, random, _ = routing.figures(ROWS, [pair == (False, True) for pair in OUTCOMES], (1, 10))
    assert (share, cost, right, random) == ("30.0%", "37.0%", "0.900", f"{mean(draws):.3f}")


def test_every_row_is_scored_once_and_never_by_what_was_fitted_on_it():
    splits = routing.splits(ROWS)
    assert sorted(row for _, scored in splits for row in scored) == [*range(10)]
    assert all(sorted([*fitting, *scored]) == [*range(10)] for fitting, scored in splits)


def test_the_question_on_the_page_is_the_one_that_a_route_asks():
    question = block("routing-quality", "How hard")
    assert json.loads(question) == json.loads(json.dumps(questions.difficulty(routing.ROUTE).wire()))
