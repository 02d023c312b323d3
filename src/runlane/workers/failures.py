"""Exceptions as data: what is stored of one, and how a replay raises it again. Nothing is unpickled or imported."""

import json
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, cast

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from runlane.relay.objects import ObjectLost
from runlane.schemas import values
from runlane.schemas.errors import BudgetExceeded, ChildFailed, InvalidInput, Permanent, RunlaneError

_NOT_WORTH_RETRYING = (Permanent, InvalidInput, BudgetExceeded, ChildFailed, ObjectLost)
_FIXED_TEXT = "_replayed_text"
_LONGEST_RETRY_AFTER = 86_400
_LARGEST_PART = 2**20


def is_permanent(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_permanent, error.exceptions))
    return isinstance(error, _NOT_WORTH_RETRYING)


def retry_after(error: BaseException) -> float:
    """How long one of runlane's own errors says that a retry would be in vain."""
    if isinstance(error, BaseExceptionGroup):
        return max(map(retry_after, error.exceptions))
    seconds = getattr(error, "retry_after", None) if isinstance(error, RunlaneError) else None
    return min(seconds, _LONGEST_RETRY_AFTER) if isinstance(seconds, (int, float)) and seconds > 0 else 0


def summary(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return values.printable("; ".join(map(summary, error.exceptions)), 4000)
    return values.printable(f"{type(error).__name__}: {_message(error)}".removesuffix(": "), 4000)


def trace(error: BaseException) -> str:
    return values.printable("".join(traceback.format_exception(error)))


def record(error: BaseException) -> dict[str, object]:
    attributes = dict(vars(error))
    if isinstance(error, OSError) and error.filename is not None:
        attributes["filename"] = error.filename
    stored: dict[str, object] = {
        "summary": summary(error),
        "traceback": trace(error),
        "message": values.printable(_message(error)),
        "types": [_full_name(kind) for kind in type(error).__mro__],
        "args": _as_json(error.args),
        "attributes": {name: text for name, value in attributes.items() if (text := _as_json(value))},
    }
    if isinstance(error, ExceptionGroup):
        stored |= {"title": values.printable(error.message), "members": list(map(record, error.exceptions[:20]))}
    elif isinstance(error, ValidationError):
        faults = [[fault["type"], fault["msg"], fault["loc"]] for fault in error.errors()[:100]]
        stored |= {"title": error.title, "faults": _as_json(faults) or "[]"}
    return stored


def rebuild(stored: Mapping[str, Any]) -> Exception:
    """The same type, or else its nearest base that this process knows, with its text and its JSON attributes.

    `__init__` is not run, since its parameters need not be the exception's `args`.
    """
    if "faults" in stored:  # pydantic's error can be neither constructed nor subclassed
        faults: Any = [
            {"type": PydanticCustomError(kind, text), "loc": tuple(place), "input": None}
            for kind, text, place in json.loads(stored["faults"])
        ]
        return ValidationError.from_exception_data(stored["title"], faults, hide_input=True)
    args = json.loads(stored["args"]) if stored["args"] else [stored["message"]]
    if "members" in stored:
        args = [stored["title"], list(map(rebuild, stored["members"]))]
    known = {_full_name(kind): kind for kind in _family(Exception)}
    for kind in filter(None, map(known.get, stored["types"])):
        with suppress(Exception):
            error = _instance(kind, args, stored["attributes"])
            if _message(error) != stored["message"]:  # its text came from something that was not stored
                error = _instance(_with_fixed_text(cast(type, kind)), args, stored["attributes"])
                vars(error)[_FIXED_TEXT] = stored["message"]
            error.add_note("This failure was stored by an earlier attempt, and is being replayed.")
            return error
    return Exception(stored["message"])


def _instance(kind: type[Exception], args: list[object], attributes: Mapping[str, str]) -> Exception:
    error = kind.__new__(kind, *args)
    error.args = tuple(args)
    for name, text in attributes.items():
        setattr(error, name, json.loads(text))
    return error


@cache
def _with_fixed_text(kind: type) -> type[Exception]:
    return type(kind.__name__, (kind,), {"__str__": lambda error: vars(error)[_FIXED_TEXT], "__module__": __name__})


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its __str__ failed)"


def _as_json(value: object) -> str | None:
    try:
        return values.encode(value, "value", limit=_LARGEST_PART)
    except InvalidInput:
        return None


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _family(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)
