"""Accounts and their tokens."""

from sqlalchemy import Column, Index, LargeBinary, Table, Uuid
from sqlalchemy import text as sql

from runlane.ledger.metadata import Moment, Name, metadata, required

# A removed account keeps its row, so that a later one of its name gets another id and inherits nothing.
account = Table(
    "account",
    metadata,
    required("tenant", Name, primary_key=True),
    required("id", Name, primary_key=True),
    required("name", Name),
    required("role", Name),
    required("status", Name),  # enabled, disabled or removed
    required("created_at", Moment),
    Index("account_name", "tenant", "name", unique=True, postgresql_where=sql("status <> 'removed'")),
)

token = Table(
    "token",
    metadata,
    required("id", Uuid, primary_key=True),
    required("digest", LargeBinary),
    required("tenant", Name),
    required("account", Name),
    required("created_at", Moment),
    Column("expires_at", Moment),
    Column("revoked_at", Moment),
    Index("token_digest", "digest", unique=True),
)
