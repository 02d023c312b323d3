"""Turns rated stages into the labelled rows that `runlane decisions calibrate` reads."""

from collections.abc import Iterable, Iterator
from typing import Any

from runlane.routing.questions import COMPLEX, SIMPLE
from runlane.routing.receipts import LOW_SCORE, Receipt


def rows(stages: Iterable[tuple[Receipt, dict[str, Any] | None]]) -> Iterator[dict[str, Any]]:
    """A turn was simple if a regular model did it well. What primary did says nothing about that."""
    for receipt, probabilities in stages:
        rating = receipt.rating
        if rating is None or receipt.reason == "single_group" or not (receipt.group == "regular" or receipt.relayed):
            continue
        faults = {
            "the decision model did not decide": receipt.source != "decision" or receipt.reason != "simple",
            "it was relayed": receipt.relayed,
            "its evidence was incomplete": rating.coverage != "complete",
            "the rubric had changed": rating.rubric != receipt.rubric,
            "its decision is past retention": probabilities is None,
        }
        fault = next((why for why, holds in faults.items() if holds), None)
        yield {
            "receipt": receipt.id,
            "category": receipt.category,
            "label": SIMPLE if rating.score >= LOW_SCORE else COMPLEX,
            "raw_probabilities": probabilities,
            "degraded": fault is not None,
            "degraded_because": fault,
        }
