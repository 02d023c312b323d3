"""What an exception from any SDK says about a model: its HTTP status, its Retry-After, and its cooldown."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from runlane.routing.request import MissingKey
from runlane.schemas import retry_after
from runlane.schemas.errors import RunlaneError, Unavailable

LONGEST_RETRY_AFTER = 3600.0
_LONGEST_CHAIN = 20
_BACKOFF = (2, 4, 8, 16, 30)
_COOLDOWN_FOR_STATUS = {401: 60, 402: 60, 403: 60, 429: 15}
_OVERLOAD_STATUSES = (429, 502, 503, 504, 529)
# Providers give a spent quota the status of a rate limit or of a bad request, so only its class or its words tell.
_SPENT = re.compile("QuotaExceeded|insufficient_quota|credit balance is too low")
_OVERLOADED = re.compile("RateLimitError|OverloadedError|ModelUnavailableError")
_OF_THE_LIMIT = re.compile("max.*tokens", re.IGNORECASE)
_RETRY_DELAY = re.compile(r"""retryDelay['"]: ['"](\d+(?:\.\d+)?)s""")  # Gemini says it in the body


class NoModelLeft(Unavailable):
    """`retry_after` is the time until the first of the servers that asked for a pause may be called again."""

    retry_after: float | None = None
    is_overload = False
    """A model that could take the request is only busy, or was passed over while it cooled down."""


class Failure(NamedTuple):
    why: str
    """For the receipt. An exception's own message is left out, since servers quote the request in it."""
    cooldown: float | None = None
    asked: bool = False
    """The server asked for the cooldown, so it holds even when no other model is left."""
    timed_out: bool = False


def diagnose(error: BaseException, earlier_failures: int, overdue_after: float | None) -> Failure:
    backoff = _BACKOFF[min(earlier_failures, len(_BACKOFF) - 1)]
    if overdue_after is not None:
        return Failure(f"no answer within {overdue_after:g} s", backoff, timed_out=True)
    chain = list(causes(error))
    if missing := next((cause for cause in chain if isinstance(cause, MissingKey)), None):
        return Failure(str(missing).removesuffix("."))
    status = next(filter(None, map(http_status, chain)), None)
    why = f"HTTP {status}" if status else f"raised {type(error).__name__}"
    if _is_spent(chain):
        why, status = f"{why}, its quota or credit is spent", 402
    if asked := next(filter(None, map(_asked, chain)), None):
        asked = min(asked, LONGEST_RETRY_AFTER)
        return Failure(f"{why}, retry after {asked:.3g} s", asked, asked=True)
    if status in _COOLDOWN_FOR_STATUS:
        return Failure(why, _COOLDOWN_FOR_STATUS[status])
    if isinstance(error, RunlaneError) or (status and status < 500 and status != 408):
        return Failure(why)  # this request's fault, not the model's
    timed_out = not status and any("Timeout" in type(cause).__name__ for cause in chain)
    return Failure(why, backoff, timed_out=timed_out)


def may_have_run(error: BaseException) -> bool:
    """Whether a call was given up on after it was sent, so that the provider may have gone on and billed it."""
    if isinstance(error, asyncio.CancelledError):
        return True
    names = " ".join(type(cause).__name__ for cause in causes(error))
    return "Timeout" in names and not re.search("ConnectTimeout|PoolTimeout", names)


def is_overload(error: BaseException) -> bool:
    """Whether waiting is all that it takes."""
    if isinstance(error, NoModelLeft):
        return error.is_overload
    chain = list(causes(error))
    is_busy = any(http_status(it) in _OVERLOAD_STATUSES or _OVERLOADED.search(_classes(it)) for it in chain)
    return is_busy and not _is_spent(chain)


def refuses_limit(error: BaseException) -> bool:
    """Whether a request was refused for its limit on output."""
    return any(http_status(it) in (400, 422) and _OF_THE_LIMIT.search(_words(it)) for it in causes(error))


def tells_of_limits(text: str) -> bool:
    """Whether an error that quoted it might be read as a spent quota or a pause."""
    return bool(_SPENT.search(text)) or "retryDelay" in text


def _is_spent(chain: list[BaseException]) -> bool:
    return any(_SPENT.search(f"{_classes(it)} {_words(it)}") for it in chain)


def _asked(error: BaseException) -> float | None:
    if isinstance(error, RunlaneError):  # such as a tenant's own limit, which says nothing about the model
        return None
    return retry_after.asked_by(error) or (float(delay[1]) if (delay := _RETRY_DELAY.search(_words(error))) else None)


def _classes(error: BaseException) -> str:
    return " ".join(kind.__name__ for kind in type(error).__mro__)


def _words(error: BaseException) -> str:
    with suppress(Exception):  # other people's `__str__`
        return str(error) if http_status(error) else ""
    return ""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            return
        yield error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__


def http_status(error: BaseException) -> int | None:
    holders = error, getattr(error, "response", None)
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status", "code"))
    return next((status for status in found if isinstance(status, int) and 400 <= status <= 599), None)
