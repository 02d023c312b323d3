"""`runlane sessions`."""

import typer

from runlane.cli.options import AsJson, Limit, TenantFilter
from runlane.cli.output import print_json, print_table, say
from runlane.platform.client import Client

commands = typer.Typer(help="List, pause and resume sessions.", no_args_is_help=True)


@commands.command("list")
def list_sessions(tenant: TenantFilter = None, limit: Limit = 100, as_json: AsJson = False) -> None:
    """List the sessions that are paused or have a task in line."""
    with Client() as client:
        found = client.sessions(tenant=tenant, limit=limit)
    if as_json:
        return print_json(found)
    rows = ((s.tenant, s.name, s.unfinished, s.holder, s.pause_reason) for s in found)
    headers = ("tenant", "session", "unfinished", "held by", "paused because")
    return print_table(headers, rows, empty="No session is paused or has a task in line.")


@commands.command()
def pause(session: str, tenant: str = "default") -> None:
    """Start no further attempt in a session."""
    with Client() as client:
        client.pause(session, tenant=tenant)
    say("Session", session, "is paused.")


@commands.command()
def resume(session: str, tenant: str = "default") -> None:
    """Let a paused session go on."""
    with Client() as client:
        client.resume(session, tenant=tenant)
    say("Session", session, "is resumed.")
