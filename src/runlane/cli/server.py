"""`runlane serve`, and the server inside `runlane dev`."""

import logging
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from runlane.cli.options import Port
from runlane.cli.output import say
from runlane.cli.process import run_services
from runlane.ledger import version
from runlane.ledger.connections.database import Locate
from runlane.platform.client import Client
from runlane.platform.location import locator, open_ledger
from runlane.schemas.errors import Conflict, Unavailable
from runlane.schemas.roles import Role

if TYPE_CHECKING:
    from runlane.server.running import Server

log = logging.getLogger("runlane")

DEFAULT_PORT = 8000
_DEV_TOKEN_LIFE = timedelta(days=1)


def serve(
    port: Port = DEFAULT_PORT,
    host: Annotated[str, typer.Option(help="Beyond loopback, put a proxy with TLS in front.")] = "127.0.0.1",
) -> None:
    _check_ledger()
    server = _with_console(locator(), host, port)
    log.info("Serving on %s. Callers need a token from `runlane tokens create`.", server.url)
    run_services(server.run)


def for_dev(locate: Locate, port: int) -> "Server":
    try:
        return _with_console(locate, port=port)
    except Unavailable:
        say(f"Port {port} is not free, so the server takes another.")
        return _with_console(locate)


def _with_console(locate: Locate, host: str = "127.0.0.1", port: int = 0) -> "Server":
    from runlane import console
    from runlane.server.running import Server

    server = Server(locate, host, port)
    console.mount(server.app)
    return server


def print_sign_in(client: Client, server: "Server", tenant: str) -> None:
    """Two accounts, since the one that enqueues a task cannot approve it."""
    try:
        person = client.create_token("dev", tenant=tenant, role=Role.ADMIN, expires=_DEV_TOKEN_LIFE)
        program = client.create_token("dev-service", tenant=tenant, role=Role.SERVICE, expires=_DEV_TOKEN_LIFE)
    except Conflict as refusal:
        say(f"Console: {server.url} (there is no sign-in link: {refusal})")
    else:
        say(f"Console: {server.url}/sign-in?token={person.token}")
        say(f"API: curl -H 'Authorization: Bearer {program.token}' {server.url}/api/v1/tasks")


def _check_ledger() -> None:
    """A ledger that is merely down is no reason to exit: /readyz says so until it is back."""
    try:
        with open_ledger() as database:
            database.run(version.require_current())
    except version.OutOfDate:
        raise
    except Unavailable as outage:
        log.warning("Not ready yet: %s", outage)
