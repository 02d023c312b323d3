"""`runlane relay` and `runlane channels`."""

from dataclasses import asdict
from typing import Annotated

import typer

from runlane.cli.options import AsJson, Limit, TenantFilter, name_filter
from runlane.cli.output import print_json, print_table
from runlane.cli.process import run_services
from runlane.ledger.channels import channels as ledger
from runlane.ledger.connections.database import Database
from runlane.platform.location import locator, open_ledger
from runlane.platform.transports import relay_service
from runlane.schemas import checks
from runlane.schemas.channels import Channel
from runlane.schemas.errors import InvalidInput


def relay() -> None:
    """Publish the outbox to RocketMQ. Start any number of relays."""
    if (service := relay_service(locator())) is None:
        raise InvalidInput(
            "The postgres transport needs no relay: workers read the outbox themselves. "
            "To use a broker, set RUNLANE_TRANSPORT to rocketmq://HOST:PORT/TOPIC."
        )
    run_services(service)


def channels(
    tenant: TenantFilter = None,
    session: Annotated[str | None, typer.Option(help="Only this session's.")] = None,
    set_aside: Annotated[bool, typer.Option("--set-aside", help="List malformed and foreign messages.")] = False,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List the broker's channels that had a message in the last day."""
    limit = checks.integer(limit, "--limit", least=1)
    tenant, session = name_filter(tenant, "--tenant"), name_filter(session, "--session")
    if set_aside and (tenant or session):
        raise typer.BadParameter("a message that was set aside has no tenant or session", param_hint="--set-aside")
    with open_ledger() as database:
        if set_aside:
            return _print_set_aside(database, limit, as_json)
        found = database.run(ledger.list_channels(tenant, session, limit))
    if as_json:
        return print_json([_described(channel) for channel in found])
    return print_table(
        ("channel", "last message", "messages", "unacknowledged", "republished", "redeliveries"),
        ((_path(c), c.last_message_at, c.messages, c.unacknowledged, c.republished, c.redeliveries) for c in found),
        empty="No relay has published a message in the last day.",
    )


def _print_set_aside(database: Database, limit: int, as_json: bool) -> None:
    found = database.run(ledger.list_set_aside(limit))
    if as_json:
        return print_json(found)
    return print_table(
        ("received", "id", "queue", "reason", "begins"),
        ((m.received_at, m.message_id, m.queue, m.reason, m.excerpt[:80]) for m in found),
        empty="No message has been set aside.",
    )


def _path(channel: Channel) -> str:
    return f"t/{channel.tenant}/s/{channel.session}" if channel.session else f"t/{channel.tenant} (no session)"


def _described(channel: Channel) -> dict[str, object]:
    from runlane.relay.rocketmq import channel_name

    lite_topic = channel.session and channel_name(channel.tenant, channel.session)
    return {"channel": _path(channel), "lite_topic": lite_topic, **asdict(channel)}
