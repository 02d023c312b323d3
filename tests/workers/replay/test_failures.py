import io
import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from email.message import Message
from enum import Enum
from types import ModuleType
from urllib.error import HTTPError, URLError

import httpx2
import pytest
from pydantic import BaseModel, Field, ValidationError, field_validator

from runlane import Permanent, RateLimited
from runlane.relay.objects import ObjectLost
from runlane.schemas import values
from runlane.schemas.values.packing import Stale
from runlane.workers.replay import failures


class Stopped(BaseException): ...


def stop(message):
    raise Stopped(message)


def stored(error):
    return json.loads(values.encode(failures.record(error), "failure"))


def replayed(error):
    return failures.rebuild(stored(error), stop)


class Reason(Enum):
    FUNDS = 51


class Declined(Exception):
    def __init__(self, reason, *, amount):
        super().__init__(f"declined for {reason}")
        self.reason, self.amount = reason, amount


@dataclass(frozen=True)
class Frozen(Exception):
    code: Reason


class Slotted(Exception):
    __slots__ = ("code",)

    def __init__(self, code):
        self.code = code


def http_error(**headers):
    message = Message()
    for name, value in headers.items():
        message[name.replace("_", "-")] = value
    return HTTPError("https://example.com", 429, "Too Many Requests", message, io.BytesIO(b"body"))


def status_error(**headers):
    request = httpx2.Request("POST", "https://example.com?key=hush", headers={"Authorization": "hush"}, content="hush")
    response = httpx2.Response(402, request=request, headers={"Set-Cookie": "hush", **headers}, content="hush")
    return httpx2.HTTPStatusError("Payment Required", request=request, response=response)


@pytest.mark.parametrize(
    ("error", "names"),
    [
        (Declined(Reason.FUNDS, amount=Decimal("1.50")), "args reason amount"),
        (Frozen(Reason.FUNDS), "args code"),
        (Slotted(None), "args code"),
        (FileNotFoundError(2, "No such file", "a.txt"), "args errno strerror filename filename2"),
        (OSError("plain"), "args errno filename"),
        (KeyError(("id", 1)), "args"),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"), "args object start"),
        (subprocess.CalledProcessError(3, ["ls"], b"\xff", b"no"), "returncode cmd stdout stderr"),
        (json.JSONDecodeError("bad", "{", 1), "pos lineno"),
        (URLError(ConnectionRefusedError(111, "refused")), "args reason"),
        (http_error(), "code reason status url"),
        (
            ExceptionGroup("several", [Frozen(Reason.FUNDS), ExceptionGroup("more", [KeyError(1)])]),
            "message exceptions",
        ),
    ],
    ids=lambda it: type(it).__name__,
)
def test_an_exception_replays_with_its_class_text_and_attributes(error, names):
    for again in (replayed(error), replayed(replayed(error))):
        assert (type(again), str(again)) == (type(error), str(error))
        assert [repr(getattr(again, name)) for name in names.split()] == [
            repr(getattr(error, name)) for name in names.split()
        ]
        assert "being replayed" in failures.trace(again)


def test_causes_replay_even_in_a_circle():
    error, cause = ValueError("outer"), Frozen(Reason.FUNDS)
    error.__cause__ = cause
    object.__setattr__(cause, "__cause__", error)
    assert replayed(error).__cause__ == cause


def test_a_response_keeps_its_status_and_harmless_headers_and_no_secret():
    error = status_error(**{"Retry-After": "7"})
    assert "hush" not in json.dumps(stored(error))
    again = replayed(replayed(error))
    response = again.response
    assert (type(again), response.status_code, again.request.method) == (httpx2.HTTPStatusError, 402, "POST")
    assert (response.headers["retry-after"], response.headers.get("Absent")) == ("7", None)
    assert isinstance(response, httpx2.Response)
    assert not hasattr(response, "status")
    with pytest.raises(Stopped, match=r"HTTPStatusError\.response\.json"):
        response.json()
    with pytest.raises(Stopped, match="set-cookie"):
        response.headers["set-cookie"]


def test_the_headers_of_urllibs_error_replay():
    again = replayed(http_error(Retry_After="7"))
    assert (again.headers["retry-after"], again.headers["Absent"]) == ("7", None)
    with pytest.raises(Stopped):
        again.read()


@pytest.mark.parametrize("use", [bool, str, hash, len, lambda it: it == 1, lambda it: it.locked, "{}".format])
def test_any_use_of_what_was_not_stored_stops_the_task(use):
    error = ValueError(threading.Lock())
    again = replayed(error)
    assert (isinstance(again, ValueError), failures.summary(again)) == (True, failures.summary(error))
    with pytest.raises(Stopped, match=r"ValueError\.args\[0\]"):
        use(again.args[0])


@pytest.mark.parametrize("hidden", [False, True])
def test_a_validation_error_replays_with_its_details(hidden):
    class Order(BaseModel, hide_input_in_errors=hidden):
        count: int = Field(gt=0)
        note: str

        @field_validator("note")
        @classmethod
        def refuse(cls, note):
            raise ValueError("no {notes}")

    given = {"count": -1, "note": "hush"}
    with pytest.raises(ValidationError) as caught:
        Order(**given)
    again = replayed(caught.value)
    assert str(again) == str(caught.value)
    assert repr(again.errors(include_input=not hidden)) == repr(caught.value.errors(include_input=not hidden))
    assert ("hush" in json.dumps(stored(caught.value))) is not hidden


@pytest.fixture
def bank(monkeypatch):
    module = ModuleType("bank")
    monkeypatch.setitem(sys.modules, "bank", module)
    return module


def test_a_class_whose_module_is_not_loaded_gets_a_stand_in_over_its_known_bases():
    record = stored(type("Busy", (TimeoutError, Permanent), {"status_code": 503})("later"))
    record["classes"][0] = "unloaded:Busy"
    again = failures.rebuild(record, stop)
    assert (failures.summary(again), again.status_code) == ("Busy: later", 503)
    assert type(again).__bases__ == (TimeoutError, Permanent)
    assert stored(again)["classes"] == record["classes"]


def test_a_class_that_is_gone_or_a_stale_attribute_is_stale(bank):
    bank.Code = Enum("Code", "FUNDS", module="bank")
    record = stored(Slotted(bank.Code.FUNDS))
    del bank.Code
    with pytest.raises(Stale, match=r"Slotted\.args\[0\] is of class bank\.Code, which is gone"):
        failures.rebuild(record, stop)
    with pytest.raises(Stale, match=r"bank\.Gone is gone"):
        failures.rebuild(record | {"classes": ["bank:Gone", "builtins:Exception"]}, stop)


def test_a_class_that_moved_within_its_package_is_found(bank):
    bank.Moved = type("Moved", (Exception,), {"__module__": "bank"})
    record = stored(ValueError()) | {"classes": ["bank.old:Moved", "builtins:Exception"]}
    assert type(failures.rebuild(record, stop)) is bank.Moved


def test_records_of_the_released_version_still_rebuild():
    missing = {
        "message": "[Errno 2] No such file: 'a.txt'",
        "types": ["builtins.FileNotFoundError", "builtins.OSError"],
        "args": '[2,"No such file"]',
        "attributes": {"filename": '"a.txt"'},
    }
    unknown = {"message": "no", "types": ["gone.Error", "builtins.KeyError"], "args": None, "attributes": {"code": "5"}}
    invalid = unknown | {"title": "Order", "faults": '[["missing","Field required",["id"]]]'}
    group = unknown | {"types": ["builtins.ExceptionGroup"], "title": "all", "members": [missing, unknown, invalid]}

    first, second, third = failures.rebuild(group, stop).exceptions
    assert (type(first), first.errno, str(first)) == (FileNotFoundError, 2, missing["message"])
    assert (isinstance(second, KeyError), str(second), second.code) == (True, "no", 5)
    assert [(it["type"], it["loc"]) for it in third.errors()] == [("missing", ("id",))]


def asking(retry_after, cause=None):
    error = Exception()
    error.retry_after, error.__cause__ = retry_after, cause
    return error


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        (RateLimited("later", 5), 5),
        (asking(timedelta(days=30)), 30 * 86_400),
        (http_error(Retry_After="7"), 7),
        (asking(None, status_error(**{"Retry-After": "8"})), 8),
        (ExceptionGroup("all", [ValueError(), asking(2), asking(9)]), 9),
        *((asking(odd), None) for odd in (0, -1, True, "soon", float("nan"))),
        (status_error(), None),
        (replayed(status_error(**{"Retry-After": "8"})), None),
    ],
)
def test_an_error_can_say_when_to_come_back(error, seconds):
    assert failures.retry_after(error) == seconds


def test_a_lost_object_is_not_worth_retrying():
    assert failures.is_permanent(ExceptionGroup("all", [OSError(), ObjectLost("gone")]))
    assert not failures.is_permanent(RateLimited("later"))


@pytest.mark.parametrize(
    "text",
    [
        "POST https://u:{0}@host/?api_key={0}&key={0} failed",
        "sent {{'Authorization': 'Basic {0}', 'password': '{0}'}}",
        "sent [('Authorization', 'Basic {0}')] with auth=('u', '{0}')",
        "host=db password={0}",
    ],
)
def test_secrets_are_masked_in_what_people_read_but_not_for_the_handler(text):
    error = ConnectionError(text.format("hunter2"))
    assert "hunter2" not in stored(error)["summary"] + stored(error)["traceback"]
    assert str(replayed(error)) == str(error)


def test_prose_about_a_secret_is_not_masked():
    assert failures.summary(ValueError("token: Field required")) == "ValueError: token: Field required"
