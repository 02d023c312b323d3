"""Accounts and their tokens."""

from sqlalchemy import Boolean, Column, LargeBinary, Uuid

from runlane.ledger.metadata import Moment, Name, index, required, table

# A removed account keeps its row, so that a later one of its name gets another id and inherits nothing.
account = table(
    "account",
    required("tenant", Name, primary_key=True),
    required("id", Name, primary_key=True),
    required("name", Name),
    required("role", Name),
    required("status", Name),  # enabled, disabled or removed
    required("created_at", Moment),
    index("account_name", "tenant", "name", unique=True, where="status <> 'removed'"),
)

token = table(
    "token",
    required("id", Uuid, primary_key=True),
    required("digest", LargeBinary),
    required("tenant", Name),
    required("account", Name),
    required("created_at", Moment),
    Column("expires_at", Moment),
    Column("revoked_at", Moment),
    required("unconfirmed", Boolean, default="false"),  # since a restore
    index("token_digest", "digest", unique=True),
)
