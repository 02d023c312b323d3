"""A server that does not trace."""

import pytest

from runlane import NewTask
from tests.server.support import http, refused, running

CALLER = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture(scope="module")
def address(reused_url):
    with running(reused_url) as server:
        yield server.url


def test_a_token_sees_its_own_tenant_and_an_operators_sees_all(address, client):
    client.enqueue_many([NewTask("job", tenant=tenant) for tenant in ("acme", "globex", "globex")])
    for tenant, role, depth in [("acme", "admin", 1), ("globex", "viewer", 2), ("runlane", "viewer", 3)]:
        with http(address, client.create_token("scraper", tenant=tenant, role=role).token) as scraper:
            assert f'runlane_queue_depth{{queue="default"}} {depth}.0\n' in scraper.get("/metrics").text
    with http(address) as stranger:
        refused(stranger.get("/metrics"), 401)


def test_the_header_is_stored_for_workers_unless_it_is_malformed(address, client, lane):
    with http(address, client.create_token("shop", role="service").token) as shop:
        for headers in ({"traceparent": CALLER}, {}, {"traceparent": CALLER[:-9]}):
            shop.post("/api/v1/tasks", json={"name": "job"}, headers=headers).raise_for_status()
    assert [claim.traceparent for claim in lane.claim()] == [CALLER, None, None]
