"""`runlane routes`."""

import json
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from runlane.cli.options import AsJson, Limit, TenantFilter, moment_or_duration, name_filter
from runlane.cli.output import print_json, print_table, say
from runlane.ledger.ops import Op, T
from runlane.platform.client import Client
from runlane.platform.location import open_ledger
from runlane.routing import explain, samples
from runlane.routing import reads as ledger
from runlane.routing.receipts import Receipt, RouteUsage
from runlane.schemas import checks
from runlane.schemas.errors import NotFound

commands = typer.Typer(help="What routed calls used, and why each went where it did.", no_args_is_help=True)

Since = Annotated[str | None, typer.Option(help="A time with its zone, or a duration back from now such as 24h.")]


@commands.command("list")
def list_routes(
    route: Annotated[str | None, typer.Option(help="Only this route's.")] = None,
    tenant: TenantFilter = None,
    since: Since = None,
    receipts: Annotated[bool, typer.Option("--receipts", help="List the newest receipts instead.")] = False,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """Sum tokens and estimated cost by route and model."""
    filters = name_filter(route, "--route"), name_filter(tenant, "--tenant"), _since(since)
    if receipts:
        limit = checks.integer(limit, "--limit", least=1)
        return _print_receipts(_run(ledger.page(filters[1], filters[0], None, limit, filters[2])), as_json)
    found = _run(ledger.usage(*filters))
    if as_json:
        return print_json(found)
    headers = ("route", "model", "calls", "failed", "input tokens", "output tokens", "cost")
    rows = (
        (u.route, u.model, u.calls, u.failed, _count(u.input_tokens), _count(u.output_tokens), _cost(u)) for u in found
    )
    return print_table(headers, rows, empty="No routed calls.")


@commands.command()
def show(id: Annotated[str, typer.Argument(metavar="RECEIPT_OR_TASK_ID")], as_json: AsJson = False) -> None:
    """Explain a receipt in words, or each of a task's."""
    with Client() as client:
        try:
            shown: Receipt | list[Receipt] = client.receipt(id)
        except NotFound:
            try:
                shown = client.receipts(id)
            except NotFound:
                raise NotFound(f"There is no receipt or task {id!r:.80}.") from None
    if as_json:
        return print_json(shown)
    for receipt in [shown] if isinstance(shown, Receipt) else shown:
        say(explain.headline(receipt), style="bold")
        where = (
            f"task {receipt.task_id}, step {receipt.step}, attempt {receipt.attempt}" if receipt.task_id else "no task"
        )
        say(f"  Receipt {receipt.id}, route version {receipt.route_version}, {where},", receipt.started_at)
        for sentence in explain.sentences(receipt):
            say(f"  {sentence}")
    return None if shown else say("That task has routed no call.")


@commands.command("samples")
def print_samples(
    route: str,
    category: Annotated[str | None, typer.Option(help="Only this branch's.")] = None,
    tenant: TenantFilter = None,
    since: Since = None,
) -> None:
    """Print a route's rated stages as JSON lines, for `decisions calibrate`."""
    stages = _run(ledger.rated_stages(checks.name(route, "route"), name_filter(tenant, "--tenant"), _since(since)))
    for row in samples.rows(stages):
        if category in (None, row["category"]):
            print(json.dumps(row))


def _print_receipts(found: list[Receipt], as_json: bool) -> None:
    if as_json:
        return print_json(found)
    headers = ("id", "started", "route", "model", "group", "reason", "source", "status", "cost")
    rows = (
        (r.id, r.started_at, r.route, r.model, r.group, r.reason, r.source, r.status, explain.money(r.cost))
        for r in found
    )
    return print_table(headers, rows, empty="No receipts.")


def _run(operation: Op[T]) -> T:
    with open_ledger() as database:
        return database.run(operation)


def _since(given: str | None) -> datetime | None:
    since = moment_or_duration(given, "--since")
    return datetime.now(UTC) - since if isinstance(since, timedelta) else since


def _count(tokens: int | None) -> str:
    return "unknown" if tokens is None else f"{tokens:,}"


def _cost(usage: RouteUsage) -> str:
    if usage.cost is None:
        return "unknown"
    return explain.money(usage.cost) + (f", and unknown for {usage.unknown_costs:,}" if usage.unknown_costs else "")
