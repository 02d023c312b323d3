"""A real server in a thread, and callers of it."""

import asyncio
import json
import threading
from contextlib import contextmanager, suppress
from typing import NamedTuple

import httpx2

from runlane.platform.server.running import Server
from tests.support.waiting import PATIENCE


@contextmanager
def running(url):
    """Gives the `Server`, which listens on a free port."""
    server, loop = Server(lambda: url), asyncio.new_event_loop()
    serving = loop.create_task(server.run())

    def run():
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(serving)
        loop.run_until_complete(loop.shutdown_asyncgens())

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        httpx2.get(f"{server.url}/healthz", timeout=PATIENCE, verify=False, trust_env=False)
        yield server
    finally:
        loop.call_soon_threadsafe(serving.cancel)
        thread.join()
        loop.close()


def http(base_url, token=None):
    """There is no TLS here, and loading the certificates would take longer than most tests."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    limits = httpx2.Limits(keepalive_expiry=0)  # so that no request races the server's closing of an idle connection
    return httpx2.Client(
        base_url=base_url, headers=headers, timeout=PATIENCE, verify=False, trust_env=False, limits=limits
    )


def sign_in(caller, token):
    """Gives the console's cookie to `caller`, and gives back the form fields that its posts need."""
    return {}


class Event(NamedTuple):
    kind: str
    id: str | None
    data: object


def events(response):
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
            continue
        if "data" in fields:
            yield Event(fields.get("event", "message"), fields.get("id"), json.loads(fields["data"]))
        fields = {}


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def refused(response, status):
    """Gives the problem's detail."""
    problem = ok(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    assert problem["status"] == status and problem["title"] and problem["type"]
    return problem["detail"]
