"""Every error that runlane raises, and those that a handler raises to steer it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Literal

from runlane.schemas.children import ChildOutcome

RefusalReason = Literal[
    "statement_timeout", "lock_timeout", "disk_full", "too_many_connections", "permission", "login", "other"
]


class RunlaneError(Exception):
    """The base of every error that runlane raises."""


class InvalidInput(RunlaneError, ValueError):
    """A value was refused before anything was written."""


class NotFound(RunlaneError, LookupError):
    """Nothing in the ledger has that id."""


class Conflict(RunlaneError):
    """The ledger holds something that contradicts the request."""


class RateLimited(RunlaneError):
    """A tenant's limit was reached. Try again in `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 1.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BudgetExceeded(RunlaneError):
    """A charge does not fit the budget. Uncaught, it fails the task with no retry."""

    def __init__(self, *args: object, budget: str | None = None) -> None:
        super().__init__(*args)
        self.budget = budget
        """The id of the task or goal that was given the budget, if it is one of those."""


class Unavailable(RunlaneError):
    """A service cannot be reached, or is not ready for this release."""


class DatabaseRefused(Unavailable):
    """The database is up, and would not do it. The message says what to change."""

    def __init__(self, message: str, reason: RefusalReason = "other") -> None:
        super().__init__(message)
        self.reason = reason


class ChildFailed(RunlaneError):
    """Too few of the joined children can still succeed. Uncaught, it fails the task with no retry."""

    failed: "Sequence[ChildOutcome]" = ()
    """The children that had ended badly by then."""


class ChildOverspent(ChildFailed, BudgetExceeded):
    """A joined child ran out of a budget that covers its parent too."""


class Permanent(RunlaneError):
    """Raise this from a handler to fail the task with no retry."""


class NotPerformed(RunlaneError):
    """Raise this from an effect when it is certain that nothing happened outside."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error when one of `known` is near `word`, else nothing."""
    near = get_close_matches(word, list(known), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""
