"""What the ledger knows of a broker's channels."""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    pass
