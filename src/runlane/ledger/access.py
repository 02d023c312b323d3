"""For whom an operation runs."""

from dataclasses import dataclass
from typing import Protocol

from runlane.ledger import version
from runlane.ledger.ops import Op
from runlane.schemas.roles import Role


class Principal(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def tenant(self) -> str: ...
    @property
    def role(self) -> Role: ...


@dataclass
class Scope:
    """What one client remembers between its operations. Each operation takes it first, in the place of `self`."""

    account: Principal | None = None
    """Whom the server acts for. None is whoever holds the database's own credentials."""
    _schema_checked: bool = False

    def check_connection(self, connection: object) -> Op[None]:
        """That a caller's connection reaches this release's schema. Only the first is asked."""
        if not self._schema_checked:
            yield from version.require_current(connection)
            self._schema_checked = True
