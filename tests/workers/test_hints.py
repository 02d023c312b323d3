from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel, Field, field_validator

from runlane import Context as Ctx
from runlane import InvalidInput
from runlane.schemas.values.packing import Stale, pack_arguments, unpack
from runlane.workers import hints
from runlane.workers.handler import Handler

if TYPE_CHECKING:
    from runlane import SyncContext as Unloaded

LIMIT = 2**20


class Paid(BaseModel):
    id: int


class Declined(BaseModel):
    id: int


class Order(BaseModel):
    cents: int
    dry_run: bool = Field(False, serialization_alias="dryRun")
    pin: int = Field(0, exclude=True)

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


@dataclass
class Refusal:
    id: int


class Totals(TypedDict):
    net: Decimal


def returning(hint):
    def function(ctx): ...

    function.__annotations__["return"] = hint
    return function


@pytest.mark.parametrize(
    ("hint", "returned", "given"),
    [
        (Paid | Declined, Declined(id=1), Declined(id=1)),
        (Paid, Declined(id=1), Declined(id=1)),
        (Paid, Refusal(id=1), Refusal(id=1)),
        (Paid | Declined, {"id": 1}, {"id": 1}),
        (Order, Order(cents=5), Order(cents=5)),
        (list[Order], [{"cents": 5}], [Order(cents=5)]),
        (Totals, {"net": Decimal(1)}, {"net": Decimal(1)}),
        (None, Decimal("19.90"), Decimal("19.90")),
        (Decimal, "19.90", Decimal("19.90")),
        (tuple[int, int], [1, 2], (1, 2)),
        (dict, Paid(id=1), {"id": 1}),
        (float, 5, 5.0),
        (int, "5", "5"),
        ("Unloaded", (1,), (1,)),
    ],
)
def test_a_step_gives_the_same_value_first_and_on_replay(hint, returned, given):
    function = partial(returning(hint), None)
    packed, first = hints.step_result(returned, function, "result", LIMIT)
    assert repr(first) == repr(hints.stored_result(*packed, function)) == repr(given)


def test_the_handler_gets_a_copy_of_a_mutable_result():
    returned = {"rows": [1]}
    _, first = hints.step_result(returned, dict, "result", LIMIT)
    returned["rows"].append(2)
    assert first == {"rows": [1]}


def test_a_class_local_to_the_handler_is_that_of_the_current_run():
    def run():
        class Local(BaseModel): ...

        def hinted() -> Local:
            return Local()

        return Local, hinted, lambda: Local()

    runs = [run(), run(), run()]
    packed, _ = hints.step_result(runs[0][1](), runs[0][1], "result", LIMIT)
    for kind, *functions in runs:
        assert [type(hints.stored_result(*packed, function)) for function in functions] == [kind, kind]


def test_a_result_without_types_is_read_by_its_hint():
    assert hints.legacy_result('{"id":1}', returning(Paid)) == Paid(id=1)
    assert hints.legacy_result('"5"', returning(int)) == "5"
    assert hints.legacy_result('{"id":"1"}', returning(Paid)) == {"id": "1"}
    with pytest.raises(Stale, match="cents: Field required"):
        hints.legacy_result('{"id":1}', returning(Order))


def test_a_reviewers_result_must_fit_the_hint():
    assert hints.given_result('{"id":1}', None, returning(Paid)) == Paid(id=1)
    with pytest.raises(InvalidInput, match="id: Field required"):
        hints.given_result("{}", None, returning(Paid))
    assert hints.result_schema(returning(Paid))["required"] == ["id"]
    assert [hints.result_schema(it) for it in (len, returning(Any), returning("Unloaded"))] == [None] * 3


def arguments(function, args):
    return hints.Signature(function, "job").arguments(*pack_arguments(args))


def test_arguments_arrive_as_sent():
    def job(ctx, order: Order, outcome: Paid | Declined, count: int, loose, unused=1, **rest): ...

    sent = {"order": Order(cents=5, dry_run=True), "outcome": Declined(id=1), "loose": {1}, "z": b"a", "a": 1}
    assert repr(arguments(job, {"count": "2"} | sent)) == repr({"count": 2} | sent)


def test_the_fields_of_a_model_are_the_arguments():
    def by_name(ctx, cents: int, dry_run: bool = False): ...

    def by_alias(ctx, cents: int, dryRun: bool = False): ...

    order = Order(cents=5, dry_run=True)
    assert pack_arguments(order).text == '{"cents":500,"dryRun":true}'
    assert arguments(by_name, order) == {"cents": 500, "dry_run": True}
    assert arguments(by_alias, order) == {"cents": 500, "dryRun": True}
    with pytest.raises(InvalidInput, match=r"args\['pin'\] has exclude=True"):
        pack_arguments(Order(cents=5, pin=7))
    with pytest.raises(InvalidInput, match="not be a list"):
        pack_arguments([1])


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ({}, "total: Field required"),
        ({"total": Decimal(-1)}, "total: Input should be greater than 0"),
        ({"total": Decimal(1), "totla": Decimal(1)}, "Did you mean 'total'"),
        ({"total": 1, "outcome": {"id": 1}}, "args['outcome'] fits both Paid and Declined"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(args, complaint):
    def job(ctx, total: Annotated[Decimal, Field(gt=0)], outcome: Paid | Declined | None = None): ...

    with pytest.raises(InvalidInput, match=re.escape(complaint)):
        arguments(job, args)


def test_a_tasks_result_is_checked_and_is_kept_even_if_only_as_json():
    signature = hints.Signature(returning(Order), "job")
    assert unpack(*signature.result({"cents": 5}, LIMIT)) == Order(cents=5)
    with pytest.raises(InvalidInput, match="return type of job"):
        signature.result("text", LIMIT)
    packed = signature.result(Order(cents=5, pin=7), LIMIT)
    assert packed.text == '{"cents":500,"dryRun":false}'
    with pytest.raises(Stale, match="exclude=True"):
        unpack(*packed)


async def bound(database, ctx: Ctx, paid: Paid): ...


def passing(function):
    return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


class Plain:
    def __call__(self, ctx: Unloaded, paid: Paid): ...


class Awaited:
    async def __call__(self, ctx: Ctx | None, paid: Paid): ...

    @passing
    async def method(self, ctx: Annotated[Ctx, "note"], paid: Paid): ...


@pytest.mark.parametrize(
    ("function", "is_async"),
    [
        (partial(bound, None), True),
        (passing(partial(bound, None)), True),
        (partial(passing(bound), None), True),
        (Plain(), False),
        (Awaited(), True),
        (partial(Awaited()), True),
        (Awaited().method, True),
    ],
)
def test_any_callable_can_be_a_handler(function, is_async):
    handler = Handler(function, "job")
    assert (handler.is_async, handler.signature.arguments('{"paid":{"id":1}}')) == (is_async, {"paid": Paid(id=1)})


def test_a_handler_that_cannot_work_is_refused():
    def forgot(order: dict[str, Any]): ...

    def generator(ctx):
        yield

    async def stream(ctx):
        yield

    for function, complaint in [(forgot, "context first"), (generator, "generator"), (partial(stream), "generator")]:
        with pytest.raises(InvalidInput, match=complaint):
            Handler(function, "job")
