"""The `runlane` command. Exit status: 0 done, 1 refused or failed, 2 wrong usage."""

import io
import sys
import warnings

import typer

from runlane.cli import (
    accounts,
    apply,
    approvals,
    check,
    decisions,
    doctor,
    goals,
    ledger,
    routes,
    schedules,
    server,
    services,
    sessions,
    tasks,
    transport,
    why,
)
from runlane.cli.demo import demo
from runlane.cli.output import literal
from runlane.platform.settings import settings
from runlane.schemas.errors import RunlaneError
from runlane.telemetry import logs, sdk, tracing

_LOAD_AN_APP = ("worker", "dev", "check")  # they set tracing up later, in `load_app`
_FLUSH_SECONDS = 5.0

cli = typer.Typer(
    help="Durable task orchestration for agent jobs. With no RUNLANE_DATABASE_URL, an embedded PostgreSQL is used.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, which may be secrets
)
for command in (
    demo,
    services.dev,
    ledger.migrate,
    services.worker,
    services.scheduler,
    check.check,
    transport.relay,
    server.serve,
    tasks.enqueue,
    apply.apply,
    why.why,
    transport.channels,
    ledger.audit,
    doctor.doctor,
):
    cli.command()(command)
cli.add_typer(tasks.commands, name="tasks")
cli.add_typer(schedules.commands, name="schedules")
cli.add_typer(approvals.commands, name="approvals")
cli.add_typer(sessions.commands, name="sessions")
cli.add_typer(goals.commands, name="goals")
cli.add_typer(accounts.tokens, name="tokens")
cli.add_typer(accounts.accounts, name="accounts")
cli.add_typer(decisions.commands, name="decisions")
cli.add_typer(routes.commands, name="routes")


@cli.callback()
def _before_any(context: typer.Context) -> None:
    if context.invoked_subcommand not in _LOAD_AN_APP:
        sdk.configure(f"runlane-{context.invoked_subcommand}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale cannot show must not end the command
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *place, **details: f"Warning: {message}\n"
    try:
        logs.configure(settings().log_format)
        cli(prog_name="runlane")
    except (RunlaneError, TimeoutError) as error:
        sys.exit(literal(error, lines=True))
    finally:
        tracing.flush(_FLUSH_SECONDS)
