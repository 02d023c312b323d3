"""The audit log. It holds ids and fixed words, and so can be kept for good."""

from sqlalchemy import BigInteger, Column, Identity, Text, Uuid

from runlane.ledger.metadata import Moment, Name, index, required, table

# The columns are the fields of `AuditEntry`.
audit_entry = table(
    "audit_entry",
    required("id", BigInteger, Identity(), primary_key=True),
    required("at", Moment),
    required("tenant", Name),
    required("actor", Name),
    Column("token_id", Uuid),
    required("database_role", Text),
    required("action", Name),
    required("subject", Name),
    required("detail", Text),
    required("request", Uuid),
    index("audit_entry_tenant", "tenant", "id"),
    index("audit_entry_subject", "subject", "request", "tenant", "detail", unique=True),  # so a repeat adds nothing
)
