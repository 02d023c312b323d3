"""Running totals for `/metrics`. They outlive retention, so they only rise."""

from sqlalchemy import BigInteger, Column, Double, Identity, Index, Table, Text
from sqlalchemy.dialects.postgresql import ARRAY

from runlane.ledger.metadata import Moment, Name, metadata, required

# A total is the sum of its rows. It has as many as ever wrote to it at the same moment.
counter = Table(
    "counter",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    required("tenant", Name),
    required("name", Name),
    required("labels", ARRAY(Text)),
    required("value", Double),
    required("raised_at", Moment),
    Index("counter_series", "tenant", "name", "labels"),
)
