"""The clients' operations on sessions."""

from runlane.ledger.access import Scope, allow
from runlane.ledger.ops import Op
from runlane.ledger.reading import sessions as reads
from runlane.ledger.sessions import pauses
from runlane.schemas import checks
from runlane.schemas.records import Session
from runlane.schemas.roles import Role


def sessions(self: Scope, /, *, tenant: str | None = None, limit: int = 100) -> Op[list[Session]]:
    """Those that are paused, then those with a task in line."""
    tenant = None if tenant is None else checks.name(tenant, "tenant")
    return reads.live(tenant, limit=checks.integer(limit, "limit", least=0))


@allow(Role.VIEWER)
def page(self: Scope, /, *, tenant: str = "default", after: str | None = None, limit: int = 100) -> Op[list[Session]]:
    """By name."""
    return reads.page(tenant, after=None if after is None else checks.name(after, "after"), limit=limit)


@allow(Role.ADMIN)
def pause(self: Scope, /, session: str, *, tenant: str = "default") -> Op[None]:
    """Starts no further attempt in the session. One that is running goes on."""
    return pauses.pause(checks.name(tenant, "tenant"), checks.name(session, "session"))


@allow(Role.ADMIN)
def resume(self: Scope, /, session: str, *, tenant: str = "default") -> Op[None]:
    return pauses.resume(checks.name(tenant, "tenant"), checks.name(session, "session"))
