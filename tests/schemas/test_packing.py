import json
import re
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum, Flag, IntEnum, auto
from fractions import Fraction
from ipaddress import ip_address, ip_network
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AliasPath,
    AnyUrl,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    RootModel,
    SecretStr,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)

from runlane import InvalidInput
from runlane.schemas import values
from runlane.schemas.values.packing import Stale, conform, pack, pack_leniently, unpack
from runlane.workers.records import Child

T = TypeVar("T")
PARIS = ZoneInfo("Europe/Paris")
NAIVE = datetime(2026, 10, 25, 2, 30)  # noqa: DTZ001


class Paid(BaseModel):
    id: int


class Declined(BaseModel):
    id: int


class Refunded(Paid):
    reason: str


class Outcome(BaseModel):
    payment: Paid | Declined


class Price(BaseModel):
    cents: int
    fee: int = 0

    @field_validator("cents", mode="before")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100

    @model_validator(mode="after")
    def add_fee(self):
        self.fee += 1
        return self


class Basket(BaseModel):
    price: Price


class Aliased(BaseModel):
    dry_run: bool = Field(False, serialization_alias="dryRun")
    total: Decimal = Field(Decimal(0), validation_alias=AliasPath("sums", 0))
    kind: str = Field("a", alias="Kind")


class Rounded(BaseModel):
    ratio: float
    notes: str = ""

    @field_serializer("ratio")
    def rounded(self, ratio):
        return round(ratio, 1)


class Open(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)
    _seen: int = 0


class Login(BaseModel):
    user: str
    pin: int = Field(0, exclude=True)


@pydantic.dataclasses.dataclass
class Card:
    pin: int = Field(0, exclude=True)


class Page(BaseModel, Generic[T]):
    items: list[T]


class Handle:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text == other.text

    def __repr__(self):
        return f"Handle({self.text})"


class Document(BaseModel):
    handle: Annotated[Any, PlainValidator(Handle), PlainSerializer(lambda handle: handle.text)]
    at: datetime


@dataclass(frozen=True, slots=True)
class Line:
    amount: Any
    doubled: Any = field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "doubled", (self.amount, self.amount))


class Point(NamedTuple):
    x: Any
    y: int = 0


class Colour(Enum):
    RED = "red"
    PAIR = (1, 2)


class Level(IntEnum):
    LOW = 1


class Access(Flag):
    READ = auto()
    WRITE = auto()


class Cents(int):
    def __new__(cls, euros):
        return super().__new__(cls, euros * 100)


class Sku(str): ...


class Stamp(datetime): ...


class Wandering(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=1)


def again(value, hint=Any):
    return unpack(*pack(value, "value"), hint)


CARRIED = [
    *(b"text", b"\xff\x00", b"base64:AA==", bytearray(b"a"), {3, 10, "a"}, frozenset({(1, 2)}), deque([1], maxlen=3)),
    *(NAIVE, NAIVE.replace(tzinfo=PARIS, fold=1), NAIVE.replace(tzinfo=timezone(timedelta(hours=-5), "EST"))),
    *(date(2026, 1, 2), time(1, 2, tzinfo=UTC), timedelta(days=-400, microseconds=1), Stamp(2026, 1, 2, fold=1)),
    *((1, [2, (3,)]), Point(Decimal("1.0")), namedtuple("Row", "a b")(1, 2), Decimal("19.90"), UUID(int=7)),
    *(Path("/a"), PurePosixPath("a"), Colour.RED, Colour.PAIR, Level.LOW, Access.READ | Access.WRITE, Access(0)),
    {1: "a", None: 2, (1, "b"): 3, 1.5: 4, False: 5, Colour.RED: 6, UUID(int=1): 7, "text": 8},
    *(OrderedDict(b=1, a=Decimal(2)), Counter("aab"), defaultdict(list, a=[1]), Cents(5), Sku("a")),
    *(Line(Decimal(1)), Declined(id=1), Outcome(payment=Declined(id=1)), Outcome(payment=Refunded(id=1, reason="x"))),
    *(Price(cents=5), Aliased(dry_run=True, sums=["1.5"], Kind="b"), Rounded(ratio=0.123), Open(more=(1, 2))),
    *(Page[Paid](items=[Paid(id=1)]), RootModel[list[Decimal]]([1]), Login(user="a"), Card()),
    *(ip_address("10.0.0.1"), ip_network("10.0.0.0/8"), AnyUrl("https://example.com/a"), Fraction(1, 3), 1 + 2j),
    *(re.compile("a+"), PARIS, Document(handle="a", at=NAIVE.replace(tzinfo=PARIS))),
]


@pytest.mark.parametrize("value", CARRIED, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_as_it_went_in(value):
    restored = again(value)
    assert (type(restored), restored) == (type(value), value)
    assert isinstance(value, set) or repr(restored) == repr(value)
    assert pack(value, "value").text == values.encode(value, "value")


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\x00"), max_size=5)
ZONES = st.sampled_from([None, UTC, PARIS, timezone(timedelta(minutes=-90))])
KEYS = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False, allow_infinity=False), TEXT, st.binary()),
    *(st.decimals(allow_nan=False, allow_infinity=False), st.uuids(), st.dates(), st.timedeltas()),
    *(st.datetimes(timezones=ZONES), st.times(timezones=ZONES), st.sampled_from(Colour)),
)
VALUES = st.recursive(
    KEYS | st.builds(Price, cents=st.integers()) | st.builds(Rounded, ratio=st.floats(0, 1)),
    lambda inner: st.one_of(
        *(st.lists(inner), st.tuples(inner, inner), st.dictionaries(TEXT, inner), st.frozensets(KEYS, max_size=1)),
        *(st.dictionaries(KEYS, inner, max_size=1), st.builds(Line, inner), st.builds(Point, inner)),
        st.builds(Open, more=inner),
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(VALUES)
def test_any_nesting_comes_back_as_it_went_in(value):
    assert repr(again(value)) == repr(value)


def test_plain_json_and_a_childs_id_have_no_types():
    assert pack({"a": [1, 2.0, None, True, "b"]}, "value") == ('{"a":[1,2.0,null,true,"b"]}', None)
    assert pack([Child("id")], "value") == ('["id"]', None)


def test_the_text_is_the_usual_json():
    value = [Aliased(dry_run=True), Rounded(ratio=0.123), b"a", b"\xff", {10, 9}, NAIVE, NAIVE.replace(tzinfo=UTC)]
    assert json.loads(pack(value, "value").text) == [
        *({"dryRun": True, "total": "0", "Kind": "a"}, {"ratio": 0.1, "notes": ""}, "a", "base64:/w==", [9, 10]),
        *("2026-10-25T02:30:00", "2026-10-25T02:30:00Z"),
    ]


def test_a_model_keeps_which_fields_were_set_and_its_private_attributes():
    class Guarded(BaseModel):
        _lock = PrivateAttr(default_factory=threading.Lock)

    model = Open(more=1)
    model._seen = 3
    assert (again(model)._seen, again(Open())._seen) == (3, 0)
    assert again(Aliased(dry_run=False)).model_fields_set == {"dry_run"}
    assert again(Guarded())._lock.acquire(blocking=False)


@pytest.mark.parametrize("make", [Decimal, lambda n: Aliased(sums=[n]), Line, lambda n: bytes([n % 256])])
def test_the_types_of_a_uniform_list_do_not_grow(make):
    assert pack(list(map(make, range(500))), "value").types == pack([make(1)], "value").types


def test_only_the_data_that_differs_is_stored_twice():
    assert len(pack(Rounded(ratio=0.123, notes="x" * 10_000), "value").types) < 500


def test_types_count_towards_the_limit():
    text, types = pack(Paid(id=1), "value")
    assert pack(Paid(id=1), "value", limit=len(text + types))
    with pytest.raises(InvalidInput, match="larger"):
        pack(Paid(id=1), "value", limit=len(text + types) - 1)


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (Login(user="a", pin=4711), "['pin'] has exclude=True"),
        (Card(pin=4711), "['pin'] has exclude=True"),
        (SecretStr("4711"), " is a SecretStr, and secrets are not stored in the ledger. Pass the secret's name"),
        (Line(object()), "['amount'] is of type object, which is not JSON"),
        ({"4711\x00"}, "[0] contains a NUL"),
        (Decimal("NaN"), " is NaN"),
        (NAIVE.replace(tzinfo=Wandering()), " has a time zone that would come back as a fixed offset"),
        (defaultdict(lambda: 4711), " is a defaultdict whose factory"),
        ({1: 1, "1": 2}, "['1'] repeats a key"),
        (iter([4711]), " is of type list_iterator"),
    ],
)
def test_what_would_come_back_changed_is_refused_by_its_place(value, complaint):
    with pytest.raises(InvalidInput, match=re.escape(f"args['order']{complaint}")) as refusal:
        pack({"order": value}, "args")
    assert "4711" not in str(refusal.value)


def test_a_value_that_holds_itself_is_refused():
    model = Open()
    model._seen = [model]
    with pytest.raises(InvalidInput, match="nested more than"):
        pack(model, "value")


@pytest.mark.parametrize("value", [Login(user="a", pin=4711), Card(pin=4711)])
def test_a_lenient_pack_keeps_the_json_and_says_later_what_was_lost(value):
    packed = pack_leniently(value, "result")
    assert "4711" not in packed.text + packed.types
    with pytest.raises(Stale, match=r"result\['pin'\] has exclude=True"):
        unpack(*packed)


@pytest.fixture
def deploy(monkeypatch):
    """Makes a class the only one in the module `shop`."""

    def deploy(kind, module="shop"):
        kind.__module__ = module
        monkeypatch.setitem(sys.modules, module, ModuleType(module))
        setattr(sys.modules[module], kind.__name__, kind)
        return kind

    return deploy


def test_fields_may_be_removed_widened_or_added_with_a_default(deploy):
    packed = pack(deploy(create_model("Order", id=int, gone=str))(id=1, gone="a"), "value")
    order = deploy(create_model("Order", id=int | None, tags=(list, Field(default_factory=list))))
    assert unpack(*packed) == order(id=1)


@pytest.mark.parametrize(
    ("changed", "complaint"),
    [
        (create_model("Other"), "value[0] is of class shop.Order, which is gone"),
        (create_model("Order", id=int, total=int), "value[0] was stored without 'total', which Order now requires"),
        (make_dataclass("Order", ["id", "total"]), "without 'total'"),
        (create_model("Order", id=Paid), "value[0]['id'] no longer fits"),
        (type("Order", (), {}), "no longer a model or dataclass"),
    ],
)
def test_a_value_that_the_code_has_outgrown_is_stale(deploy, changed, complaint):
    packed = pack([deploy(create_model("Order", id=int))(id=1)], "value")
    deploy(changed)
    with pytest.raises(Stale, match=re.escape(complaint)):
        unpack(*packed)


def test_a_field_that_never_fitted_its_hint_is_not_stale():
    loose = make_dataclass("Loose", [("count", int)])
    assert again(loose("many")) == loose("many")


def test_an_enum_member_survives_renumbering_but_not_removal(deploy):
    packed = pack(deploy(Enum("State", "PAID DECLINED")).DECLINED, "value")
    renumbered = deploy(Enum("State", "NEW PAID DECLINED"))
    assert unpack(*packed) is renumbered.DECLINED
    deploy(Enum("State", "NEW PAID"))
    with pytest.raises(Stale, match=r"State\.DECLINED, a member that is gone"):
        unpack(*packed)


def test_a_class_that_moved_is_found_by_the_hint_and_no_module_is_imported(deploy):
    packed = pack([deploy(create_model("Paid", id=int), "colorsys")(id=1)], "value")
    del sys.modules["colorsys"]
    assert unpack(*packed, list[Outcome] | None) == [Paid(id=1)]
    with pytest.raises(Stale, match="has not imported"):
        unpack(*packed)
    assert "colorsys" not in sys.modules


def test_a_namesake_in_the_hint_does_not_displace_a_class_that_is_still_there(deploy):
    other = deploy(create_model("Paid", id=int))
    assert type(again(other(id=1), Paid)) is other


def test_a_local_class_is_the_one_last_packed_or_defined():
    def define():
        @dataclass
        class Local:
            id: int

        return Local

    first, _second = define(), define()
    packed = pack(first(1), "value")
    assert type(unpack(*packed)) is first
    third = define()
    assert (type(unpack(*packed)), type(unpack(*packed, first))) == (third, first)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


@pytest.mark.parametrize(
    ("sent", "hint", "received"),
    [
        (Declined(id=1), Paid | Declined, Declined(id=1)),
        ([Price(cents=5)], list[Price], [Price(cents=5)]),
        (Refunded(id=1, reason="x"), Paid, Refunded(id=1, reason="x")),
        (Paid(id=1), dict, {"id": 1}),
        (Page(items=[{"id": 1}]), Page[Paid], Page[Paid](items=[Paid(id=1)])),
        ((1, 2), list[int], [1, 2]),
        (Decimal("1.5"), Any, Decimal("1.5")),
        ({"cents": 5}, Price, Price(cents=5)),
        ({"id": 1, "reason": "x"}, Paid | Refunded, Refunded(id=1, reason="x")),
        ({"kind": "dog"}, Cat | Dog, Dog()),
        (Dog(), Annotated[Cat | Dog, Field(discriminator="kind")], Dog()),
        ([{"dryRun": True, "kind": "b"}], list[Aliased | None], [Aliased(dry_run=True, Kind="b")]),
    ],
)
def test_a_value_from_outside_arrives_as_sent_or_as_validated(sent, hint, received):
    assert repr(conform(*pack(sent, "value"), hint, "value")) == repr(received)


def test_a_model_inside_a_dict_is_not_converted_again():
    assert conform(*pack({"price": Price(cents=5)}, "value"), Basket, "value").price.cents == 500


@pytest.mark.parametrize(
    ("sent", "hint", "complaint"),
    [
        ({"id": 4711}, Paid | Declined, "signal fits both Paid and Declined"),
        ([{"payment": {"id": 4711}}], list[Outcome], "signal[0]['payment'] fits both"),
        ({"id": "x4711"}, Paid, "id: Input should be a valid integer"),
        (Decimal(-4711), Annotated[Decimal, Field(gt=0)], "greater than 0"),
    ],
)
def test_a_value_from_outside_that_is_unfit_or_ambiguous_is_refused(sent, hint, complaint):
    with pytest.raises(InvalidInput, match=re.escape(complaint)) as refusal:
        conform(*pack(sent, "value"), hint, "signal")
    assert "4711" not in str(refusal.value)


@pytest.mark.parametrize(
    "odd",
    [None, 2**70, 10**4000, 1e308, float("nan"), "é", "\x00", "\ud800", {"\x00": 1}, {1: 2}, (1,), b"x", {1}, object()]
    + [json.loads("[" * depth + "]" * depth) for depth in (62, 63)],
    ids=lambda odd: type(odd).__name__,
)
def test_a_long_list_is_checked_as_strictly_as_a_short_one(odd):
    def outcome(length):
        try:
            text, types = pack([{"a": odd}] * length, "value")
        except InvalidInput as error:
            return str(error)
        return json.loads(text)[0], types

    assert outcome(100) == outcome(1)
