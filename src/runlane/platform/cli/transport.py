"""`runlane relay`, `runlane channels` and `runlane doctor`."""

from contextlib import closing
from dataclasses import asdict
from typing import Annotated

import typer

from runlane.ledger import channels as ledger
from runlane.ledger.database import Database
from runlane.platform.cli.output import AsJson, Limit, TenantFilter, literal, print_json, print_table, say, state
from runlane.platform.cli.serving import serve
from runlane.platform.location import locator
from runlane.platform.transports import relay_service
from runlane.schemas import checks
from runlane.schemas.channels import Channel
from runlane.schemas.errors import InvalidInput, Unavailable

commands = typer.Typer()


@commands.command()
def relay() -> None:
    """Publish the outbox to RocketMQ. Start any number of relays."""
    if (service := relay_service(locator())) is None:
        raise InvalidInput(
            "The postgres transport needs no relay: workers read the outbox themselves. "
            "To use a broker, set RUNLANE_TRANSPORT to rocketmq://HOST:PORT/TOPIC."
        )
    serve(service)


@commands.command()
def channels(
    tenant: TenantFilter = None,
    session: Annotated[str | None, typer.Option(help="Only this session's.")] = None,
    set_aside: Annotated[bool, typer.Option("--set-aside", help="List malformed and foreign messages.")] = False,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List the broker's channels that had a message in the last day."""
    limit = checks.integer(limit, "--limit", least=1)
    tenant = None if tenant is None else checks.name(tenant, "--tenant")
    session = None if session is None else checks.name(session, "--session")
    if set_aside and (tenant or session):
        raise typer.BadParameter("a message that was set aside has no tenant or session", param_hint="--set-aside")
    with closing(Database(locator())) as database:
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


@commands.command()
def doctor(
    queues: Annotated[list[str] | None, typer.Option("--queue", help="Also try this queue's topic.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a round trip through every configured part, and say what to fix."""
    from runlane.platform.doctor import examine

    found = examine([checks.queue(queue, "--queue") for queue in queues or ()])
    if as_json:
        print_json(found)
    else:
        for check in found:
            first, *rest = literal(check.detail, lines=True).split("\n")
            say(state(check.status.upper() if check.status == "failed" else check.status), f"{check.name}: {first}")
            for line in rest:
                say("   ", line)
    if failed := [check.name for check in found if check.status == "failed"]:
        raise Unavailable(f"To be fixed: {', '.join(failed)}.")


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
