"""What one client remembers between its operations. Each operation takes it first, in the place of `self`."""

from dataclasses import dataclass

from runlane.accounts.models import Account


@dataclass
class Scope:
    account: Account | None = None
    """Whom the server acts for. None is whoever holds the database's own credentials."""
    borrowed_schema_checked: bool = False
    """Whether a `connection=` has been found to reach this release's schema. Only the first is asked."""
