import pytest

from tests.relay.transports.rig import PostgresRig


@pytest.fixture
def rig(fleet, client, sql):
    """tests/relay/rocketmq/ runs the same tests with a rig of its own."""
    return PostgresRig(fleet, client, sql)
