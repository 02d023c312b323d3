"""Exceptions as data: what is stored of one, and how a replay raises it again. Nothing is unpickled or imported."""

import json
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from runlane.schemas import values
from runlane.schemas.errors import BudgetExceeded, ChildFailed, InvalidInput, Permanent

_NOT_WORTH_RETRYING = (Permanent, InvalidInput, BudgetExceeded, ChildFailed)
_LARGEST_PART = 2**20


def is_permanent(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_permanent, error.exceptions))
    return isinstance(error, _NOT_WORTH_RETRYING)


def summary(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return values.printable("; ".join(map(summary, error.exceptions)), 4000)
    return values.printable(f"{type(error).__name__}: {_message(error)}".removesuffix(": "), 4000)


def trace(error: BaseException) -> str:
    return values.printable("".join(traceback.format_exception(error)))


def record(error: BaseException) -> dict[str, object]:
    return {
        "summary": summary(error),
        "traceback": trace(error),
        "message": values.printable(_message(error)),
        "types": [_full_name(kind) for kind in type(error).__mro__],
        "args": _stored(error.args),
        "attributes": {name: text for name, value in vars(error).items() if (text := _stored(value))},
    }


def rebuild(stored: Mapping[str, Any]) -> Exception:
    """The same type, or else its nearest base that this process knows, with the same arguments and attributes.

    `__init__` is not run, since its parameters need not be the exception's `args`.
    """
    known = {_full_name(kind): kind for kind in _family(Exception)}
    args = json.loads(stored["args"]) if stored["args"] else [stored["message"]]
    for kind in filter(None, map(known.get, stored["types"])):
        with suppress(Exception):
            error = kind.__new__(kind, *args)
            error.args = tuple(args)
            vars(error).update({name: json.loads(text) for name, text in stored["attributes"].items()})
            error.add_note("This failure was stored by an earlier attempt, and is being replayed.")
            return error
    return Exception(stored["message"])


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its __str__ failed)"


def _stored(value: object) -> str | None:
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
