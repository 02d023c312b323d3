"""Reads and writes accounts and tokens."""

from collections.abc import Collection

from runlane.accounts.models import Account, Token
from runlane.ledger.ops import Op, Query, call
from runlane.schemas.errors import NotFound, suggestion
from runlane.schemas.roles import Role

_STATUS = """CASE WHEN t.revoked_at IS NOT NULL OR a.status = 'removed' THEN 'revoked'
    WHEN t.expires_at <= now() THEN 'expired' WHEN a.status = 'disabled' THEN 'suspended' ELSE 'active' END"""
_JOINED = "runlane.token t JOIN runlane.account a ON a.tenant = t.tenant AND a.id = t.account"
_TOKENS = f"""
SELECT t.id, t.account, t.tenant, a.role, {_STATUS} AS status, t.created_at, t.expires_at FROM {_JOINED}
WHERE {{}} ORDER BY t.id
"""
_BEARER = f"SELECT a.*, t.id AS token_id FROM {_JOINED} WHERE t.digest = %(digest)s AND {_STATUS} = 'active'"
_ACTIVE = f"SELECT t.id FROM {_JOINED} WHERE t.id = ANY (%(ids)s::uuid[]) AND {_STATUS} = 'active'"
_ID = "SELECT id FROM runlane.token WHERE digest = %(digest)s"
_REVOKE = "UPDATE runlane.token SET revoked_at = now() WHERE id = %(id)s AND revoked_at IS NULL"
_ACCOUNTS = """
SELECT * FROM runlane.account WHERE status <> 'removed' AND tenant = coalesce(%(tenant)s, tenant) ORDER BY tenant, name
"""
_CHANGE = """
UPDATE runlane.account SET status = coalesce(%(status)s, status), role = coalesce(%(role)s, role)
WHERE tenant = %(tenant)s AND id = %(id)s AND (status <> 'removed' OR %(status)s = 'removed') RETURNING *
"""


def create_token(id: str, digest: bytes, tenant: str, name: str, role: Role, seconds: float | None) -> Op[Token]:
    yield from call(
        "create_token",
        token_id=id,
        hashed=digest,
        of_tenant=tenant,
        of_name=name,
        with_role=role.value,
        seconds=seconds,
    )
    return (yield from _token(id))


def tokens(tenant: str | None) -> Op[list[Token]]:
    rows = yield Query(_TOKENS.format("t.tenant = coalesce(%(tenant)s, t.tenant)"), {"tenant": tenant})
    return list(map(Token.model_validate, rows))


def token_id(digest: bytes) -> Op[str | None]:
    rows = yield Query(_ID, {"digest": digest})
    return rows[0]["id"] if rows else None


def revoke(id: str) -> Op[Token]:
    yield Query(_REVOKE, {"id": id})
    return (yield from _token(id))


def bearer(digest: bytes) -> Op[tuple[Account, str] | None]:
    """The account and the id of an active token."""
    rows = yield Query(_BEARER, {"digest": digest})
    return (Account.model_validate(rows[0]), rows[0]["token_id"]) if rows else None


def active(token_ids: Collection[str]) -> Op[set[str]]:
    return {row["id"] for row in (yield Query(_ACTIVE, {"ids": list(token_ids)}))}


def accounts(tenant: str | None) -> Op[list[Account]]:
    return list(map(Account.model_validate, (yield Query(_ACCOUNTS, {"tenant": tenant}))))


def change(tenant: str, name: str, *, status: str | None = None, role: Role | None = None) -> Op[Account]:
    """By id, so that a statement sent twice cannot reach a later account of that name."""
    known = {account.name: account.id for account in (yield from accounts(tenant))}
    changes = {"tenant": tenant, "id": known.get(name), "status": status, "role": role and role.value}
    if rows := (yield Query(_CHANGE, changes)):
        return Account.model_validate(rows[0])
    raise NotFound(f"Tenant {tenant!r} has no account {name!r}.{suggestion(name, known)}")


def _token(id: str) -> Op[Token]:
    if rows := (yield Query(_TOKENS.format("t.id = %(id)s"), {"id": id})):
        return Token.model_validate(rows[0])
    raise NotFound(f"There is no token {id}.")
