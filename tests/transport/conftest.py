import pytest

from tests.transport.rig import PostgresRig


@pytest.fixture
def rig(fleet, client, sql):
    """tests_services/rocketmq/ runs the same tests with a rig of its own."""
    return PostgresRig(fleet, client, sql)
