"""Operations on accounts and tokens. None has a rule, so the server offers none of them."""

import hashlib
import secrets
from collections.abc import Collection

from runlane.accounts.models import Account, NewToken, Token
from runlane.ledger.access import Scope
from runlane.ledger.audit_log.writing import Subject
from runlane.ledger.ops import Op, call, select, select_as
from runlane.schemas import checks
from runlane.schemas.checks import Duration
from runlane.schemas.errors import InvalidInput, NotFound, suggestion
from runlane.schemas.ids import new_id
from runlane.schemas.roles import Role

_PREFIX = "rl_"
_MAX_NAME = 200  # leaves its id room for a number

_TOKENS = """
SELECT t.*, a.role, runlane.token_status(t, a) AS status
FROM runlane.token t JOIN runlane.account a ON a.tenant = t.tenant AND a.id = t.account WHERE {} ORDER BY t.id
"""
_REVOKE = "UPDATE runlane.token SET revoked_at = now() WHERE id = %(id)s AND revoked_at IS NULL RETURNING id"
_CONFIRM = "UPDATE runlane.token SET unconfirmed = false WHERE id = %(id)s AND unconfirmed RETURNING id"
_ACCOUNTS = """
SELECT * FROM runlane.account WHERE status <> 'removed' AND tenant = coalesce(%(tenant)s, tenant) ORDER BY tenant, name
"""
_CHANGE = """
UPDATE runlane.account SET status = coalesce(%(status)s, status), role = coalesce(%(role)s, role)
WHERE tenant = %(tenant)s AND id = %(id)s AND (status <> 'removed' OR %(status)s = 'removed') RETURNING *
"""


def create_token(
    self: Scope, /, name: str, *, tenant: str = "default", role: Role | str, expires: Duration | None = None
) -> Op[NewToken]:
    """A token for the account, which is made if it is new. `Conflict` if it has another role or is disabled."""
    checks.name(checks.text(name, "name", limit=_MAX_NAME), "name")
    if "#" in name or not name.isprintable() or name != name.strip():
        raise InvalidInput(f"An account's name has no '#', no control character and no space at its ends: {name!r}.")
    id, secret = new_id(), _PREFIX + secrets.token_hex(32)
    seconds = None if expires is None else checks.seconds(expires, "expires", positive=True)
    role = checks.choice(role, "role", among=Role)
    creating = call(
        "create_token",
        token_id=id,
        hashed=_digest(secret),
        of_tenant=checks.name(tenant, "tenant"),
        of_name=name,
        with_role=str(role),
        seconds=seconds,
    )
    yield from self.audited("token.create", [Subject(id, tenant, f"{name} as {role}")], creating)
    return NewToken(**dict((yield from _token(id))), token=secret)


def tokens(self: Scope, /, *, tenant: str | None = None) -> Op[list[Token]]:
    """Oldest first, without their secrets."""
    tenant = None if tenant is None else checks.name(tenant, "tenant")
    return select_as(Token, _TOKENS.format("t.tenant = coalesce(%(tenant)s, t.tenant)"), tenant=tenant)


def revoke_token(self: Scope, /, id: str) -> Op[Token]:
    """Takes the token's id, or the token itself, as found after a leak. Every server refuses it from then on."""
    if isinstance(id, str) and id.strip().startswith(_PREFIX):
        found = yield from select_as(Token, _TOKENS.format("t.digest = %(digest)s"), digest=_digest(id.strip()))
        if not found:
            raise NotFound("There is no such token.")
        id = found[0].id
    id = checks.identifier(id, "token")
    yield from self.audited("token.revoke", id, select(_REVOKE, id=id))
    return (yield from _token(id))


def confirm_token(self: Scope, /, id: str) -> Op[Token]:
    """Says that a token which a restore brought back was not revoked meanwhile."""
    id = checks.identifier(id, "token")
    yield from self.audited("token.confirm", id, select(_CONFIRM, id=id))
    return (yield from _token(id))


def accounts(self: Scope, /, *, tenant: str | None = None) -> Op[list[Account]]:
    tenant = None if tenant is None else checks.name(tenant, "tenant")
    return select_as(Account, _ACCOUNTS, tenant=tenant)


def set_role(self: Scope, /, name: str, role: Role | str, *, tenant: str = "default") -> Op[Account]:
    return _change(self, name, tenant, role=str(checks.choice(role, "role", among=Role)))


def disable_account(self: Scope, /, name: str, *, tenant: str = "default") -> Op[Account]:
    """Its tokens are refused, and each task that it created fails when it would next run."""
    return _change(self, name, tenant, status="disabled")


def enable_account(self: Scope, /, name: str, *, tenant: str = "default") -> Op[Account]:
    return _change(self, name, tenant, status="enabled")


def remove_account(self: Scope, /, name: str, *, tenant: str = "default") -> Op[Account]:
    """Disables it for good, and frees its name for an account that inherits nothing."""
    return _change(self, name, tenant, status="removed")


def bearer(token: str) -> Op[tuple[Account, str] | None]:
    """The account and the id of an active token."""
    found = yield from call("bearer", hashed=_digest(token))
    return (Account.model_validate(found), found["token_id"]) if found else None


def active(token_ids: Collection[str]) -> Op[set[str]]:
    found = yield from select_as(Token, _TOKENS.format("t.id = ANY (%(ids)s::uuid[])"), ids=list(token_ids))
    return {token.id for token in found if token.status == "active"}


def _digest(token: str) -> bytes:
    """A token has 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _change(scope: Scope, name: str, tenant: str, *, status: str | None = None, role: str | None = None) -> Op[Account]:
    """By id, so that a statement sent twice cannot reach a later account of that name."""
    tenant, name = checks.name(tenant, "tenant"), checks.name(name, "name")
    known = {account.name: account.id for account in (yield from accounts(scope, tenant=tenant))}
    changing = select(_CHANGE, tenant=tenant, id=known.get(name), status=status, role=role)
    action = f"account.{status.removesuffix('d') if status else 'set_role'}"
    if rows := (yield from scope.audited(action, [Subject(known.get(name, ""), tenant, role or "")], changing)):
        return Account.model_validate(rows[0])
    raise NotFound(f"Tenant {tenant!r} has no account {name!r}.{suggestion(name, known)}")


def _token(id: str) -> Op[Token]:
    if found := (yield from select_as(Token, _TOKENS.format("t.id = %(id)s"), id=id)):
        return found[0]
    raise NotFound(f"There is no token {id}.")
