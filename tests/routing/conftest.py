import pytest

from tests.routing.support import Servers, Setup
from tests.support.reused import reused_url, url  # noqa: F401


@pytest.fixture
def servers():
    servers = Servers()
    yield servers
    servers.close()


@pytest.fixture
def setup(client, servers, tmp_path):
    return Setup(client, servers, tmp_path)


@pytest.fixture
def boxed(box, servers, tmp_path):
    return Setup(box.client, servers, tmp_path)
