"""The rules for effects and budgets."""

from collections.abc import Iterator
from itertools import chain

from chaos.checker.history import History, grouped


def no_effect_repeats(history: History) -> Iterator[str]:
    receipts = grouped(history["receipt"], "task", "call")
    payments = grouped(chain.from_iterable(history.payments.values()), "task", "call")
    for task, call in sorted(payments.keys() | receipts.keys()):
        honoured = [payment["attempt"] for payment in payments.get((task, call), [])]
        if len(honoured) > 1:
            yield f"The effect {call!r} of task {task} happened {len(honoured)} times, in attempts {honoured}."
        elif any([receipt["by"]] != honoured for receipt in receipts.get((task, call), [])):
            yield f"Task {task} was given the result of an effect that did not happen."


def no_budget_is_overdrawn(history: History) -> Iterator[str]:
    yield from _charges(history)
    yield from _model_calls(history)


def _charges(history: History) -> Iterator[str]:
    for budget, events in grouped(history["charged"] + history["refused"], "budget").items():
        limit = events[0]["limit"]
        spent = sum({event["task"]: event["amount"] for event in events if event["event"] == "charged"}.values())
        if spent > limit:
            yield f"The budget of {budget!r} allowed {spent}, of {limit}."
        elif any(event["event"] == "refused" and spent + event["amount"] <= limit for event in events):
            yield f"The budget of {budget!r} refused a charge with only {spent} of {limit} spent."


def _model_calls(history: History) -> Iterator[str]:
    """Each call is charged its amount, also one that loses its worker."""
    for budget, calls in grouped(history["called"], "budget").items():
        if (spent := sum(call["amount"] for call in calls)) > calls[0]["limit"]:
            yield f"The budget of {budget!r} let model calls start for {spent}, of {calls[0]['limit']}."
