from contextlib import ExitStack

import pytest

from tests.console.support import Visitor
from tests.platform.operations.shop import shop  # noqa: F401
from tests.server.conftest import served  # noqa: F401
from tests.server.support import http
from tests.support.reused import reused_url, url  # noqa: F401


@pytest.fixture
def as_(served, client):  # noqa: F811
    """Gives a signed-in visitor. Its account is named after its role, unless given a name."""
    with ExitStack() as callers:

        def visitor(role, tenant="default", name=None):
            token = client.create_token(name or role, tenant=tenant, role=role)
            return Visitor(callers.enter_context(http(served.url)), token)

        yield visitor
