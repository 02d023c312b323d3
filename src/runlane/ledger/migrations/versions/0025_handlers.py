"""Not yet filled in."""

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    pass
