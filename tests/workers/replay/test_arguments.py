import asyncio
import csv
import functools
import hashlib
import io
import json
import logging
import os
import queue
import random
import re
import socket
import sqlite3
import subprocess
import sys
import threading
import types
from collections import UserString, namedtuple
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from email.message import EmailMessage
from enum import Enum
from fractions import Fraction
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from unittest.mock import MagicMock
from uuid import UUID
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import httpx2
import numpy as np
import openai
import psycopg
import pytest
import requests
import sqlalchemy as sa
from psycopg.types.json import Jsonb
from pydantic import BaseModel, SecretStr, create_model
from sqlalchemy import orm
from starlette.datastructures import Secret

from runlane import InvalidInput
from runlane.workers.replay import failures
from runlane.workers.replay.arguments import Arguments
from runlane.workers.replay.callables import function_name
from runlane.workers.steps import reconcile

KEY = "0b6f3c1e-52aa-5d0e-9c47-7d1e0f6a2b91"
OTHER_KEY = "e4d1a7b0-19cf-5a62-8b03-c5f2d9e8a714"


class Context:
    pass


class Invoice:
    def __init__(self, number):
        self.number = number
        self._scratch = object()

    def pay(self, amount=0):
        pass

    def close(self):
        pass

    @functools.cached_property
    def label(self):
        return f"invoice {self.number}"


class Bank:
    def __init__(self):
        self.calls = 0

    def pay(self, amount, token=None):
        self.calls += 1

    __call__ = pay


class Slotted:
    __slots__ = ("_amount", "unset")

    def __init__(self, amount):
        self._amount = amount

    @property
    def amount(self):
        raise AssertionError


class Private:
    def __init__(self, amount):
        self._amount = amount


class Payee:
    def __init__(self, id):
        self._id, self.currency = id, "EUR"
        self._cache, self._calls, self._lock = {"at": random.random()}, random.random(), threading.Lock()

    def __repr__(self):
        return f"Payee({self._id})"


class Gateway:
    def __init__(self, shop):
        self.shop, self.opened_at = shop, random.random()

    def __enter__(self):
        pass


class Batch(list):
    def __init__(self, merchant):
        self.merchant = merchant


class Account(BaseModel):
    _iban: str


@dataclass(eq=False)
class Line:
    item: object
    others: list = field(default_factory=list)


@dataclass(frozen=True)
class Price:
    cents: int


class Card(BaseModel):
    holder: str
    number: SecretStr


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    note: orm.Mapped[str | None]


Colour = Enum("Colour", "RED BLUE")
bank, other_bank, price = Bank(), Bank(), Price(5)


def pay(invoice, amount=0, token=None):
    pass


def counted(function):
    calls = []

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        calls.append(args)
        return function(*args, **kwargs)

    return wrapper


@counted
def decorated(invoice):
    pass


def handler():
    pass


def given(function, *args, **kwargs):
    return Arguments(handler, (Context,)).of(function, args, kwargs)


def digest(function, *args, **kwargs):
    return given(function, *args, **kwargs).digest


def nested(leaf, depth):
    for _ in range(depth):
        leaf = [leaf]
    return leaf


def holders(text):
    """Things that differ only in some text that is no public field."""
    mail, account, session = EmailMessage(), Account(), requests.Session()
    mail["To"] = account._iban = session.headers["X-Api-Key"] = text
    attached = EmailMessage()
    attached.add_attachment(text)
    return [
        *(mail, attached, account, Payee(text), Batch(text), ElementTree.fromstring("<a>" * 15 + text + "</a>" * 15)),
        *(re.compile(text), re.match(".*", text), hashlib.sha256(text.encode()), iter([text]), Gateway(text), session),
        re.compile(text).match,
        httpx2.Client(base_url=f"http://127.0.0.1/{text}", verify=False),
        httpx2.AsyncClient(auth=("user", text), verify=False),
        openai.OpenAI(base_url="http://127.0.0.1", api_key=text, http_client=httpx2.Client(verify=False)),
        orm.Session(sa.create_engine(f"sqlite:///{text}")),
        orm.Session().query(Order).filter_by(note=text),
        make_dataclass("Hidden", ["_id"])(text),
    ]


def each_of(items):
    for each in items:  # noqa: UP028
        yield each


async def each_in_time(items):
    for each in items:
        yield each


def begun(iterator):
    next(iterator)
    return iterator


def one_shots(text):
    """Iterators that differ only in what they have yet to give."""
    items = ["a", text]
    return [
        *(each_of(items), begun(each_of(items)), begun(each_of(iter(items))), each_in_time(items)),
        *((it for it in items), (it for it in items if it), (it for it in items if not it), (text for _ in "a")),
        *((it for it in {*items, "b", "c"}), map(len, each_of(items)), zip(items, strict=True), csv.DictReader(items)),
        *(csv.reader(items), islice(chain(filter(None, enumerate(reversed(items)))), 1), iter({text: 1}.items())),
    ]


def different_values():
    return [
        *(*one_shots("first"), *one_shots("second")),
        *(*holders("first"), *holders("second"), ZoneInfo("Asia/Tokyo"), ZoneInfo("Asia/Seoul")),
        *(None, True, False, 0, 1, 1.0, "1", b"1", "", "\ud800", "\0", 10**5000, float("nan"), 1j, range(10**12)),
        *([], {}, set(), [1, 2], [2, 1], [[1], 2], [1, [2]], {1, 2}, {1: 2}, {"1": 2}, {2: 1}, ["ab", ""], ["a", "b"]),
        *(Decimal(1), Fraction(1, 3), Fraction(2, 3), date(2026, 1, 1), datetime(2026, 1, 1, tzinfo=UTC)),
        *(timedelta(1), UUID(KEY), KEY, Path("1"), Path("2"), Colour.RED, Colour.BLUE, UserString("x")),
        *(Price(1), Price(2), Line(1), Invoice(1), Invoice(2), Slotted(1), Slotted(2), Private(1), Private(2)),
        *(namedtuple("Charge", "cents")(1), namedtuple("Refund", "cents")(1), Secret("a"), Secret("b")),
        *(Card(holder="a", number="1"), Card(holder="a", number="2"), ValueError(1), ValueError(2), KeyError(1)),
        *(OSError(2, "gone", "a"), OSError(2, "gone", "b"), io.BytesIO(b"a"), io.BytesIO(b"b"), io.StringIO("a")),
        *(np.zeros(4), np.zeros((2, 2)), np.zeros(4, "i8"), np.arange(5000), np.arange(5000) % 4999, np.int8(3)),
        *(np.array([{"a": 1}]), np.array([{"a": 2}]), np.array(["2026"], "M8[Y]"), np.array(["2026"], "M8[D]")),
        *(Order(id=1), Order(id=2), Order(note="a"), Order(note="b"), Jsonb({"a": 1}), Jsonb({"a": 2})),
        *(sa.select(Order).where(Order.id == 1), sa.select(Order).where(Order.id == 2), psycopg.sql.SQL("a")),
        *(httpx2.URL("/a"), httpx2.URL("/b"), httpx2.QueryParams("a=1&a=2"), httpx2.QueryParams("a=1&a=3")),
        *(pay, decorated, Invoice, Bank, len, str.upper, str.lower, partial(pay, 1), partial(pay, 2), Invoice(1).pay),
        *(Invoice(2).pay, logging.getLogger("a"), logging.getLogger("b"), json, os, bank, other_bank),
        *(nested(1, 5000), nested(2, 5000), nested(1, 5001), {"b", "a", ("c", frozenset("xyz")), None}, ring()),
    ]


def ring():
    lines = [Line(name) for name in "abcd"]
    for line in lines:
        line.others = lines
    return set(lines)


def test_different_values_have_different_digests():
    places = {}
    for place, value in enumerate(different_values()):
        assert places.setdefault(digest(pay, value), place) == place, type(value)


def test_a_digest_is_the_same_in_other_processes_under_other_hash_seeds():
    script = f"""import runpy
module = runpy.run_path({__file__!r}, run_name={__name__!r})
print(*(module["digest"](module["pay"], value) for value in module["different_values"]()))"""
    for seed in ("1", "2"):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        assert output.split() == [digest(pay, value) for value in different_values()]


def test_stored_digests_still_match():
    assert (
        digest(pay, 7, "é", {"a": [1.5, None], "b": {Decimal(1)}}, token=Price(3))
        == "7c9e4da56d87cb854f5dd665b4a2db35e08d1142f9577595"
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1, (2,)], (1, [2])),
        ({"a": 1, "b": 2}, types.MappingProxyType({"b": 2, "a": 1})),
        ({1, 9, 17}, frozenset([17, 9, 1])),
        ([[1]] * 2, [[1], [1]]),
        (Price(1), make_dataclass("Price", ["cents", ("tax", int, 0), ("tags", list, field(default_factory=list))])(1)),
        (create_model("Item", a=int)(a=1), create_model("Item", b=(str, "x"), a=int)(a=1)),
        (Order(id=1, note="old"), Order(id=1, note="new")),
    ],
)
def test_the_same_data_has_one_digest(first, second):
    assert digest(pay, first) == digest(pay, second)


def test_every_way_to_write_a_call_has_one_digest():
    def ways(invoice, amount):
        ctx = Context()
        return {
            digest(pay, invoice, amount),
            digest(decorated, ctx, invoice, amount, context=ctx),
            digest(partial(reconcile(pay)(partial(pay, invoice)), amount)),
            digest(lambda: pay(invoice, amount, ctx)),
            digest(lambda each=invoice: pay(each, amount)),
            digest(invoice.pay, amount),
        }

    assert len(ways(Invoice(1), 5)) == 1
    assert len(ways(Invoice(1), 5) | ways(Invoice(2), 5) | ways(Invoice(1), 6)) == 3


def test_order_and_keywords_tell_calls_apart():
    a, b = "a", "b"
    assert digest(pay, a, b) != digest(pay, b, a)
    assert digest(lambda: pay(a, b)) != digest(lambda: pay(b, a))
    assert digest(pay, amount=a) != digest(pay, token=a)
    assert digest(partial(pay, amount=1, token=b), amount=a) == digest(pay, token=b, amount=a)


def test_code_and_the_context_count_for_nothing():
    decorated(1)
    cached = functools.cache(pay)
    assert {digest(each) for each in (pay, decorated, len, Invoice, str.upper, lambda: 1)} == {""}
    assert digest(pay, Context()) == ""
    assert digest(cached, 1) == digest(functools.cache(pay), 1)


def test_what_a_helper_or_a_wrapper_made_in_the_handler_holds_counts():
    def digests(number):
        def helper(again):
            return helper(False) if again else number

        @functools.wraps(pay)
        def wrapper():
            return pay(number)

        return {digest(lambda: helper(True)), digest(wrapper)}

    assert digests(1) == digests(1)
    assert not digests(1) & digests(2)


def test_objects_that_outlive_the_attempt_count_by_name():
    calls, private, tries = [], [], 0
    services = types.ModuleType("services")
    services.bank = Bank()

    def flaky():
        nonlocal tries
        tries += 1
        private.append(tries)

    def run():
        of = Arguments(run, ()).of
        functions = (bank.pay, other_bank.pay, services.bank.pay, calls.append, lambda n: calls.append(n))
        return [of(each, (1,), {}).digest for each in (*functions, bank)] + [
            of(flaky, (), {}).digest,
            of(pay, (Line(bank),), {}).digest,
        ]

    before = run()
    bank.pay(1), services.bank.pay(1), calls.append(1), flaky()
    assert run() == before
    assert len(set(before[:4])) == 4


def test_data_that_is_passed_or_immutable_counts_by_value_though_it_has_a_name():
    items, frozen = [1], price

    def run():
        of = Arguments(run, ()).of
        return of(pay, (items,), {}).digest, of(lambda: frozen, (), {}).digest

    assert run() == (digest(pay, [1]), digest(pay, Price(5)))


def test_a_variable_that_the_handler_assigns_to_is_not_environment():
    current = None

    def pay_current():
        current.pay()

    def run(number):
        nonlocal current
        current = Invoice(number)
        return {Arguments(run, ()).of(each, (), {}).digest for each in (current.pay, pay_current)}

    assert run(1) == {digest(pay, Invoice(1))}


def test_functions_from_one_factory_are_told_apart():
    def payer(invoice):
        return lambda: pay(invoice)

    first, second = payer(Invoice(1)), payer(Invoice(2))

    def run():
        return {Arguments(run, ()).of(each, (), {}).digest for each in (first, second)}

    assert len(run()) == 2


def test_a_row_counts_by_its_key_and_loads_nothing():
    row = Order(id=7)
    orm.make_transient_to_detached(row)
    session = orm.Session()  # it has no database, so a load would raise
    session.add(row)
    session.expire(row)
    assert digest(pay, row) == digest(pay, Order(id=7))
    assert given(pay, row).shown() == {"invoice": {"Order": [7]}}


async def test_live_things_count_by_type_and_address(tmp_path):
    def things(n):
        waiting, mock = queue.Queue(n), MagicMock(spec=Invoice)
        mock.pay(n)
        return [
            httpx2.Client(headers={"User-Agent": str(n)}),
            httpx2.AsyncClient(timeout=n),
            psycopg.Connection.__new__(psycopg.Connection),
            sa.create_engine("postgresql+psycopg:///db", pool_size=n),
            random.Random(n),
            *(threading.Lock(), asyncio.Semaphore(n), threading.Thread(), asyncio.Queue(n), asyncio.Future()),
            *(waiting, mock),
        ]

    assert digest(pay, things(1)) == digest(pay, things(2))
    assert given(pay, asyncio.get_running_loop(), things(1)[0]).shown() == {"invoice": "<loop>", "amount": "<Client>"}
    with (tmp_path / "a").open("w") as a, (tmp_path / "a").open("w") as again, (tmp_path / "b").open("w") as b:
        assert digest(pay, a) == digest(pay, again) != digest(pay, b)


async def test_a_socket_and_a_sqlite_connection_count_by_where_they_lead(tmp_path):
    async def things(server, name):
        connection = stack.enter_context(closing(sqlite3.connect(tmp_path / name)))
        connection.row_factory = lambda *_: random.random()
        reader, writer = await asyncio.open_connection(*server.getsockname())
        stack.callback(writer.close)
        plain = stack.enter_context(socket.create_connection(server.getsockname()))
        return [digest(pay, it) for it in (server, plain, reader, writer, connection, connection.cursor())]

    with ExitStack() as stack:
        one, other = (stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2))
        assert (first := await things(one, "a")) == await things(one, "a")
        assert not {*first} & {*await things(other, "b")}


def test_a_replay_that_takes_two_databases_in_another_order_gives_each_its_own_result(app, box, tmp_path):
    def name_of(connection):
        return Path(connection.execute("PRAGMA database_list").fetchone()[2]).name

    @app.task
    def job(ctx):
        found = {}
        for name in "ab" if ctx.attempt == 1 else "ba":  # as a set or a directory may give them
            with closing(sqlite3.connect(tmp_path / name)) as connection:
                found[name] = ctx.step("name", name_of, connection)
        ctx.sleep(5)
        return found

    assert box.run(job).result == {"a": "a", "b": "b"}


def test_what_an_effect_changes_beside_a_plain_handlers_connection_does_not_count(app, box, tmp_path):
    @app.task
    def job(ctx):
        with closing(sqlite3.connect(tmp_path / "a")) as connection:
            (own := Bank()).connection = connection
            for amount in (1, 2):
                ctx.effect("pay", own.pay, amount)
        ctx.sleep(5)

    assert box.run(job).state == "succeeded"


async def test_a_coroutine_and_a_querys_unread_rows_count_by_what_they_will_give(url):
    def digests(number):
        rows = connection.execute("SELECT %s", [number])
        results = session.execute(sa.select(sa.literal(number))), session.scalars(sa.select(Order).filter_by(id=number))
        with closing(asyncio.sleep(0, number)) as coroutine:
            return {digest(pay, it) for it in (rows, *results, coroutine)}

    Base.metadata.create_all(engine := sa.create_engine("sqlite://"))
    with psycopg.connect(url, prepare_threshold=None) as connection, orm.Session(engine) as session:
        assert (digests(1) == digests(1), len(digests(1) | digests(2))) == (True, 8)
        (used := connection.execute("SELECT 1")).fetchall()
        assert digest(pay, used) == digest(pay, connection.cursor())
    engine.dispose()


def test_an_iterator_that_does_not_tell_what_it_holds_is_refused(tmp_path):
    with os.scandir(tmp_path) as files:
        for iterator in files, re.finditer("a", "a"), (it for it in re.finditer("a", "a")):
            with pytest.raises(InvalidInput, match="Pass a list"):
                given(pay, iterator)


def test_so_is_a_sqlite_cursor_while_it_has_rows_to_give():
    with closing(sqlite3.connect(":memory:")) as connection:
        cursor = connection.execute("SELECT 1 UNION SELECT 2")
        for _ in range(2):
            for rows in cursor, (row for row in cursor):
                with pytest.raises(InvalidInput, match="Pass a list"):
                    given(pay, rows)
            cursor.fetchone()
        assert digest(pay, cursor) == digest(pay, connection.cursor())
        cursor.execute("CREATE TABLE paid (cents)").executemany("INSERT INTO paid VALUES (?)", [[1], [2]])
        assert digest(pay, cursor) == digest(pay, connection.cursor())


def test_a_replay_with_another_generator_gets_no_other_calls_result(app, box):
    paid = []

    @app.task
    async def job(ctx, kind):
        unpaid = (invoice for invoice in ([1, 2] if ctx.attempt == 1 else [3, 4]))
        total = await getattr(ctx, kind)("pay", lambda each: paid.append(kind) or sum(each), unpaid)
        await ctx.sleep(5)
        return total

    assert box.run(job, {"kind": "step"}).result == 7
    assert (box.run(job, {"kind": "effect"}).state, paid) == ("needs_review", ["step", "step", "effect"])


def test_an_iterator_that_a_replay_would_not_advance_is_refused_a_second_call(app, box):
    @app.task
    async def job(ctx, way):
        numbers, hosts, found = (n for n in range(6)), cycle("ab"), []
        for turn in range(2):
            if way == "own":
                found += await ctx.options(undo=lambda _, it: None).effect("pay", list, islice(range(6), turn, 2))
            elif way == "nested":
                inner = iter([turn])
                found += await ctx.step("outer", lambda it=inner: ctx.step("inner", list, it))
            elif way == "handler's":
                found += [await ctx.step("look", lambda n: numbers and next(hosts) and n, next(numbers))]
            else:
                found += await ctx.effect("pay", list, islice(numbers, 2))
            if way != "at once":
                await ctx.sleep(5)
        return found

    assert [box.run(job, {"way": it}).result for it in ("own", "nested")] == [[0, 1, 1], [0, 1]]
    assert box.run(job, {"way": "handler's"}).result == [0, 1]
    for way in "at once", "after a replay":
        assert "would get the same items again" in box.run(job, {"way": way}).error


async def called(arguments, function, *args, is_effect=True):
    """Makes a call as a first attempt does, and gives its digest."""
    call = arguments.of(function, args, {})

    async def run():
        function(*args)
        await asyncio.sleep(0)

    await arguments.loans.during(call.loan, is_effect, run)
    return call.digest


async def test_what_an_effect_changes_in_its_arguments_does_not_count():
    arguments, own = Arguments(handler, ()), Bank()
    made = [await called(arguments, own.pay, n) for n in (1, 2)]
    made += await asyncio.gather(*(called(arguments, own.pay, n) for n in (3, 4)))
    assert made == [digest(Bank().pay, n) for n in (1, 2, 3, 4)]
    assert arguments.of(pay, ([own],), {}).digest == digest(pay, [Bank()])
    assert arguments.of(pay, (own,), {}).shown() == {"invoice": {"calls": 4}}


@pytest.mark.parametrize("is_effect", [True, False])
async def test_a_row_that_a_call_saves_counts_as_it_did(is_effect):
    arguments, row = Arguments(handler, ()), Order(note="a")
    await called(arguments, lambda _, it: setattr(it, "id", 7), orm.Session(), row, is_effect=is_effect)
    assert arguments.of(pay, (row,), {}).digest == digest(pay, Order(note="a"))


async def test_what_the_handler_changes_between_calls_counts():
    arguments, body = Arguments(handler, ()), {}
    for number in (1, 2):
        body.clear()
        body["invoice"] = number
        assert await called(arguments, lambda it: it.update(paid=True), body) == digest(pay, {"invoice": number})


async def test_what_a_step_fills_in_from_its_other_arguments_counts_unless_it_is_private():
    arguments, body, blank, client = Arguments(handler, ()), {}, Invoice(None), Invoice(1)
    await called(arguments, lambda it, n: it.update(number=n), body, 7, is_effect=False)
    await called(arguments, setattr, blank, "number", 7, is_effect=False)
    await called(arguments, setattr, client, "_token", "t", is_effect=False)
    assert arguments.of(pay, (body, blank, client), {}).digest == digest(pay, {"number": 7}, Invoice(7), Invoice(1))


def test_a_task_replays_past_calls_that_changed_their_client(app, box):
    @app.task
    async def job(ctx):
        own = Bank()
        await ctx.step("log in", lambda: setattr(own, "token", random.random()))
        for amount in (1, 2):
            await ctx.effect("pay", own.pay, amount)
        await ctx.sleep(5)

    task = box.run(job)
    assert (task.state, task.attempt) == ("succeeded", 2)


def test_a_replayed_exception_has_the_digest_of_the_first():
    request = httpx2.Request("GET", "http://127.0.0.1")
    declined = httpx2.HTTPStatusError("declined", request=request, response=httpx2.Response(402, request=request))
    errors = [declined, OSError(2, "gone", "a"), ValueError(object()), ExceptionGroup("some", [declined])]
    for error in errors:
        assert digest(pay, failures.rebuild(failures.record(error), pytest.fail)) == digest(pay, error)


def test_a_reviewer_sees_no_private_field_and_no_credentials_in_pairs():
    headers, error = [("Authorization", "Basic hunter2"), ("Accept", "*")], OSError("GET /?key=hunter2")
    private = [Payee("hunter2"), make_dataclass("Hidden", ["_id"])("hunter2"), httpx2.Client(auth=("u", "hunter2"))]
    shown = given(pay, private, auth=("u", "hunter2"), headers=headers, error=error).shown()
    assert "hunter2" not in str(shown)
    assert shown["headers"] == [["Authorization", "[redacted]"], ["Accept", "*"]]


def test_a_cached_property_does_not_change_an_object():
    invoice = Invoice(1)
    assert invoice.label
    assert digest(pay, invoice) == digest(pay, Invoice(1))


def test_cycles_and_shared_parts_are_read_once():
    def tangle(leaf):
        shared, members = [leaf], frozenset([leaf])
        for _ in range(200):
            shared = [shared, shared]
        for _ in range(15):
            members = frozenset([(members, 1), (members, 2)])
        cycle = {"shared": shared, "members": members}
        cycle["cycle"] = cycle
        return cycle

    assert digest(pay, tangle(1)) == digest(pay, tangle(1)) != digest(pay, tangle(2))
    assert len(json.dumps(given(pay, tangle(1)).shown())) < 5000


def test_an_odd_object_never_raises():
    class Unhashable(type):
        __hash__ = None

    def refuse(*_):
        raise RuntimeError

    odd = Unhashable("Odd", (), dict.fromkeys(["__getattribute__", "__repr__", "__eq__", "__call__"], refuse))()
    closed = io.BytesIO()
    closed.close()
    assert given(odd, odd, [odd], closed).shown() == {
        "self": "<Odd>",
        "argument 1": "<Odd>",
        "argument 2": ["<Odd>"],
        "argument 3": "<BytesIO>",
    }


@pytest.mark.parametrize("form", [str, UUID, "a{}b".format, str.encode, Path, lambda key: {"headers": [{key: key}]}])
def test_keys_are_masked_and_drawn_values_count_and_both_are_reported(form):
    arguments = Arguments(handler, ())
    arguments.keys |= {KEY, OTHER_KEY}
    first, second = (arguments.of(pay, (form(key),), {}) for key in (KEY, OTHER_KEY))
    assert (first.digest, first.keys, second.keys, first.drawn) == (second.digest, {KEY}, {OTHER_KEY}, set())

    arguments = Arguments(handler, ())
    arguments.drawn.add(KEY)
    drawn = arguments.of(pay, (form(KEY),), {})
    assert (drawn.digest, drawn.keys, drawn.drawn) == (digest(pay, form(KEY)), set(), {KEY})


def test_a_drawn_value_is_found_without_its_dashes():
    arguments = Arguments(handler, ())
    arguments.drawn.add(KEY)
    assert arguments.of(pay, (f"order-{UUID(KEY).hex}",), {}).drawn == {KEY}


@pytest.mark.parametrize("function", [pay, decorated, bank.pay, Invoice(1).pay])
@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((1, "a", None, 2.5), {}),
        ((1,), {"token": "a", "amount": 2}),
        ((1,), {"token": KEY}),
        (({"id": [1]},), {"amount": Decimal(2)}),
    ],
)
def test_a_repeated_call_has_the_digest_of_the_first(function, args, kwargs):
    arguments = Arguments(handler, ())
    arguments.keys.add(KEY)
    first, second = (arguments.of(function, args, kwargs) for _ in range(2))
    assert (first.digest, first.shown(), first.keys) == (second.digest, second.shown(), second.keys)
    assert first.changed_from("") == second.changed_from("")


def test_the_arguments_that_changed_are_named():
    earlier = digest(pay, 1, 2, token="a")
    assert len(earlier) == 32 + 3 * 4
    assert given(pay, 1, 2, token="a").changed_from(earlier) == []
    assert given(pay, 1, 3, token="b").changed_from(earlier) == ["amount", "token"]
    assert given(pay, 1, 2).changed_from(earlier) == ["invoice", "amount"]


def test_the_members_of_a_mapping_are_separate_arguments():
    of_value = Arguments(handler, ()).of_value
    earlier = of_value({"task": "ship", "args": {"n": 1}}).digest
    assert of_value({"args": {"n": 2}, "task": "ship"}).changed_from(earlier) == ["args"]
    assert of_value({"a": 1}).digest != of_value({"b": 1}).digest
    assert of_value(7).shown() == {"identity": 7}


def test_a_reviewer_sees_the_arguments_as_they_were_without_secrets():
    arguments, lines = Arguments(handler, (Context,)), ["a\0\ud800", float("inf")]
    arguments.keys.add(KEY)
    card = Card(holder="Ada", number="4242")
    call = arguments.of(pay, (Context(), lines, "hunter2"), {"card": card, "key": KEY, "url": "db://ada:pw@host"})
    lines.clear()
    assert call.shown() == {
        "amount": ["a\\x00\\ud800", "inf"],
        "token": "[redacted]",
        "card": {"holder": "Ada", "number": "[redacted]"},
        "key": KEY,
        "url": "db://[redacted]@host",
    }
    assert given(bank.pay, 5, "hunter2").shown() == {"self": "<bank>", "amount": 5, "token": "[redacted]"}


def test_what_is_shown_is_bounded_and_keeps_the_small_arguments():
    for huge in ("密" * 10**6, list(range(10**5)), {str(n): "x" * 500 for n in range(1000)}, *different_values()):
        shown = given(pay, huge, 5).shown()
        assert shown["amount"] == 5
        assert len(json.dumps(shown, ensure_ascii=False, allow_nan=False).encode()) < 4500


def test_a_secret_is_not_shown_in_part_where_text_is_cut():
    for length in range(3950, 4000, 5):
        assert "4242" not in given(pay, "x" * length + " 4242 4242 4242 4242 " + "y" * 5000).shown()["invoice"]


def test_a_function_is_named_through_partials_and_wrappers():
    names = [function_name(each) for each in (partial(decorated, 1), bank.pay, bank, Invoice, [].append, len)]
    assert names == [
        *(f"{__name__}.{name}" for name in ("decorated", "Bank.pay", "Bank", "Invoice")),
        "builtins.list.append",
        "builtins.len",
    ]
