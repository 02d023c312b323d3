"""How services ride out a database outage: they say so once, and try again until it ends."""

import logging
from collections.abc import Awaitable, Callable

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from runlane.ledger.ops import T
from runlane.schemas.errors import Unavailable

log = logging.getLogger("runlane")

_REPORT_EVERY = 60  # tries, which is about half a minute


async def retry_outages(what: str, attempt: Callable[[], Awaitable[T]]) -> T:
    try:
        return await attempt()  # the usual case pays nothing for tenacity
    except Unavailable as outage:
        log.warning("%s is waiting. %s", what, outage)

    def report(state: RetryCallState) -> None:
        if state.outcome and state.attempt_number % _REPORT_EVERY == 0:
            log.warning("%s is still waiting. %s", what, state.outcome.exception())

    retrying = AsyncRetrying(
        retry=retry_if_exception_type(Unavailable), wait=wait_random_exponential(0.05, max=1), before_sleep=report
    )
    async for trial in retrying:
        with trial:
            result = await attempt()
    log.info("%s has resumed.", what)
    return result
