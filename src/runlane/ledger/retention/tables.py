"""Where retention stands."""

from sqlalchemy import BigInteger, Boolean, Column, Interval, Text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from runlane.ledger.metadata import Moment, Name, required, table

retention = table(
    "retention",
    required("single", Boolean, primary_key=True),
    Column("keep", Interval),  # null keeps for ever
    required("due_at", Moment),  # when the next batch is
    Column("stage", Name),  # null between passes
    Column("position", ARRAY(Text)),  # the last key that this stage has looked at
    required("payloads_due_at", Moment),
    Column("rules", JSONB),  # see `kept_for`
    required("passes", BigInteger, default="0"),  # since the setting changed
    Column("passed_at", Moment),  # when the latest began
    Column("reach", Moment),  # it looks at what left the window since then. Null is for all
)
