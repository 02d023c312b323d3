"""What the database's errors mean to runlane."""

import psycopg
from psycopg import errors

from runlane.schemas.errors import Conflict, InvalidInput, NotFound, RateLimited, Unavailable


class Fenced(Exception):
    """A run's write was refused. `why` is `lost` or `cancelled`."""

    def __init__(self, why: str) -> None:
        super().__init__(why)
        self.why = why


class NotAllowed(InvalidInput):
    """It is not for this person to do."""


class StillStopping(Conflict):
    """A cancelled task's run has yet to settle."""


class WouldRepeatEffects(Conflict):
    """A retry from an earlier step needs the caller's consent."""


_CONFLICTS = {"stopping": StillStopping, "effects": WouldRepeatEffects}


def refusal(error: psycopg.Error) -> Exception | None:
    """The error that a routine raised through `runlane.refuse`, or one that an operator can mend."""
    message, detail = error.diag.message_primary or "", error.diag.message_detail or ""
    match error.sqlstate:
        case "RL400":
            return NotAllowed(message) if detail == "person" else InvalidInput(message)
        case "RL404":
            return NotFound(message)
        case "RL409":
            return _CONFLICTS.get(detail, Conflict)(message)
        case "RL410":
            return Fenced(message)
        case "RL429":
            return RateLimited(f"{message} Try again in {float(detail):.2f} s.", float(detail))
        case errors.InsufficientPrivilege.sqlstate:
            return Unavailable(f"The database refused this role: {message}.")
    return None


def is_outage(error: psycopg.Error) -> bool:
    """A read-only server is the old primary after a failover."""
    return isinstance(error, (psycopg.OperationalError, psycopg.InterfaceError, errors.ReadOnlySqlTransaction))
