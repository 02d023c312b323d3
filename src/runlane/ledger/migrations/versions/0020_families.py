"""A join counts its children's ends. One that is open already is counted when the next child ends."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    for name in ("to_end", "to_fail"):
        op.add_column("step", sa.Column(name, sa.Integer()), schema="runlane")
    for name in ("first_child", "last_child"):
        op.add_column("step", sa.Column(name, sa.Uuid()), schema="runlane")
