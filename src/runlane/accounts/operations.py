"""The clients' operations on accounts and tokens. The server offers none of them."""

import hashlib
import secrets

from runlane.accounts import queries as ledger
from runlane.accounts.models import Account, NewToken, Token, account_name, role_of
from runlane.ledger.access import Scope
from runlane.ledger.ops import Op
from runlane.schemas import checks
from runlane.schemas.checks import Duration
from runlane.schemas.errors import NotFound
from runlane.schemas.ids import new_id
from runlane.schemas.roles import Role

_PREFIX = "rl_"


def create_token(
    self: Scope, /, name: str, *, tenant: str = "default", role: Role | str, expires: Duration | None = None
) -> Op[NewToken]:
    """A token for the account, which is made if it is new. `Conflict` if it has another role or is disabled."""
    secret = _PREFIX + secrets.token_hex(32)
    seconds = None if expires is None else checks.seconds(expires, "expires", positive=True)
    stored = yield from ledger.create_token(
        new_id(), digest(secret), checks.name(tenant, "tenant"), account_name(name), role_of(role), seconds
    )
    return NewToken(**dict(stored), token=secret)


def tokens(self: Scope, /, *, tenant: str | None = None) -> Op[list[Token]]:
    """Oldest first, without their secrets."""
    return ledger.tokens(None if tenant is None else checks.name(tenant, "tenant"))


def revoke_token(self: Scope, /, id: str) -> Op[Token]:
    """Takes the token's id, or the token itself, as found after a leak. Every server refuses it from then on."""
    if isinstance(id, str) and id.strip().startswith(_PREFIX):
        if (found := (yield from ledger.token_id(digest(id.strip())))) is None:
            raise NotFound("There is no such token.")
        id = found
    return (yield from ledger.revoke(checks.identifier(id, "token")))


def accounts(self: Scope, /, *, tenant: str | None = None) -> Op[list[Account]]:
    return ledger.accounts(None if tenant is None else checks.name(tenant, "tenant"))


def set_role(self: Scope, /, name: str, role: Role | str, *, tenant: str = "default") -> Op[Account]:
    return _change(name, tenant, role=role_of(role))


def disable_account(self: Scope, /, name: str, *, tenant: str = "default") -> Op[Account]:
    """Its tokens are refused, and each task that it created fails when it would next run."""
    return _change(name, tenant, status="disabled")


def enable_account(self: Scope, /, name: str, *, tenant: str = "default") -> Op[Account]:
    return _change(name, tenant, status="enabled")


def remove_account(self: Scope, /, name: str, *, tenant: str = "default") -> Op[Account]:
    """Disables it for good, and frees its name for an account that inherits nothing."""
    return _change(name, tenant, status="removed")


def digest(token: str) -> bytes:
    """A token has 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _change(name: str, tenant: str, *, status: str | None = None, role: Role | None = None) -> Op[Account]:
    return ledger.change(checks.name(tenant, "tenant"), checks.name(name, "name"), status=status, role=role)
