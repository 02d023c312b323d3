"""`runlane migrate` and `runlane ledger`."""

from pathlib import Path
from typing import Annotated

import typer

from runlane.cli.command import Commands, command, ledger_of
from runlane.cli.output import say
from runlane.embedded import EmbeddedPostgres
from runlane.ledger import version
from runlane.ledger.applying import applying
from runlane.ledger.connections.database import Database
from runlane.ledger.ops import call
from runlane.platform.client import Client
from runlane.platform.settings import settings
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput
from runlane.schemas.records import Ledger

commands = Commands()


@command()
def migrate(
    database: Database,
    name: Annotated[str | None, typer.Option(help="Name the ledger, for the `ledger` key of apply files.")] = None,
) -> None:
    from runlane.ledger.migrate import migrate  # Alembic is slow to import

    changed = migrate(database.locate())
    if name is not None:
        database.run(applying.set_name(checks.name(name, "--name")))
    say(f"In {ledger_of(database)}:")
    say(f"The schema {'was brought to' if changed else 'is at'} revision {version.revision()}.")


def _print_ledger(ledger: Ledger) -> None:
    say(f"This is {'a copy of ' if ledger.is_copy else ''}the ledger {ledger.name or ledger.id}.")
    say(f"{'The original' if ledger.is_copy else 'It'} has been reached at {', '.join(ledger.addresses)}.")


def _print_declared(ledger: Ledger) -> None:
    say(f"This is now the ledger {ledger.name or ledger.id}, and its services may run.")
    say("Tokens from before the restore are refused until `runlane tokens confirm`.")


commands.offer("show", Client.ledger, _print_ledger, "Say which ledger this is, and whether it is held as a copy.")
commands.offer(
    "adopt",
    Client.adopt_ledger,
    _print_declared,
    "Declare a restored ledger the original. Stop the former one for good first.",
)
commands.offer(
    "separate",
    Client.separate_ledger,
    _print_declared,
    "Declare a copy a ledger of its own. Its unfinished tasks, schedules and notices then run, as the original's do.",
    "force",
    force=Annotated[bool, typer.Option("--force", help="Even if it seems to be the original, or payloads are lost.")],
)


@commands.add()
def grant(
    database: Database,
    role: Annotated[str, typer.Argument(help="A role of PostgreSQL's.")],
    read_only: Annotated[bool, typer.Option("--read-only", help="For a role that only lists and reads.")] = False,
) -> None:
    """Give a database role the rights that runlane needs, also on the tables of later releases. Run it as the owner."""
    database.run(call("grant_to", grantee=checks.name(role, "ROLE"), read_only=read_only))
    say(f"The role {role!r} may now {'read' if read_only else 'use'} {ledger_of(database)}.")


@commands.add()
def upgrade(
    former: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="The old version's bin directory.", show_default="an installed one"),
    ] = None,
) -> None:
    """Move the embedded database to a newer PostgreSQL."""
    if settings().database_url:
        raise InvalidInput("This upgrades only the embedded database, and RUNLANE_DATABASE_URL is set. Use pg_upgrade.")
    kept = EmbeddedPostgres(settings().home).upgrade(former)
    say(f"The embedded database was upgraded. Its old data is in {kept}, which you may delete.")
