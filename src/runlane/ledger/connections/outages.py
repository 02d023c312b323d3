"""How services ride out a database that is away or refuses them: they say why, and try again until that ends."""

import logging
from collections.abc import Awaitable, Callable

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_random_exponential

from runlane.ledger.connections.errors import Outage
from runlane.ledger.ops import T
from runlane.schemas.errors import DatabaseRefused, Unavailable

log = logging.getLogger("runlane")

_REPORT_EVERY = 60  # tries, which is about half a minute


async def retry_outages(what: str, attempt: Callable[[], Awaitable[T]], *, starting: bool = False) -> T:
    """A service that is `starting` has no work to lose, so it waits only for what may pass by itself."""
    try:
        return await attempt()  # the usual case pays nothing for tenacity
    except Unavailable as fault:
        if starting and not _may_pass(fault):
            raise
        reported = _report(what, fault)

    def report(state: RetryCallState) -> None:
        nonlocal reported
        fault = state.outcome.exception() if state.outcome else None
        if state.attempt_number % _REPORT_EVERY == 0 or getattr(fault, "reason", None) != reported:
            reported = _report(what, fault)

    worth_it = retry_if_exception(_may_pass if starting else lambda fault: isinstance(fault, Unavailable))
    async for trial in AsyncRetrying(retry=worth_it, wait=wait_random_exponential(0.05, max=1), before_sleep=report):
        with trial:
            result = await attempt()
    log.info("%s has resumed.", what)
    return result


def _may_pass(fault: BaseException) -> bool:
    if isinstance(fault, DatabaseRefused):
        return fault.reason not in ("login", "permission")
    return isinstance(fault, Outage)


def _report(what: str, fault: BaseException | None) -> str | None:
    """A refusal is an error, since it needs an operator. Gives its reason."""
    if isinstance(fault, DatabaseRefused):
        log.error("%s was refused, and will try again. %s", what, fault)
        return fault.reason
    log.warning("%s is waiting. %s", what, fault)
    return None
