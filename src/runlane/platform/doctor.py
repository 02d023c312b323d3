"""Tries every configured part with a real round trip. A failure stops work; a warning slows or delays it."""

import asyncio
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Literal

from runlane.ledger import version
from runlane.ledger.channels import channels
from runlane.ledger.connections.database import Database
from runlane.ledger.copies.recognition import IsCopy
from runlane.ledger.metrics import metrics
from runlane.ledger.reading import health
from runlane.platform import features
from runlane.platform.location import locator
from runlane.platform.settings import settings
from runlane.platform.transports import broker
from runlane.relay import probe
from runlane.relay.objects import ObjectStore
from runlane.relay.rocketmq import Address, Security
from runlane.schemas.errors import RunlaneError, Unavailable

_OLD_TRANSACTION_SECONDS = 60


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str


def examine(queues: Sequence[str] = ()) -> list[Check]:
    """One part's failure does not keep the others from being tried."""
    locate, found, activity = locator(), list[Check](), None
    errors: list[RunlaneError] = []
    with closing(Database(locate)) as database:
        with _trying("database", found):
            found += _server(health.server(locate()))
            with _trying("schema", found) as errors:
                if not database.run(health.write_and_read()):
                    raise Unavailable("A committed row could not be read back. Connect to the primary server alone.")
                activity = database.run(health.activity())
                found += [Check("schema", "ok", f"Revision {version.revision()}; a row was written and read back.")]
                found += [_workers(activity), _failures(database.run(health.failures())), _reviews(database)]
                found += [Check(*it) for part in features.parts("doctor") for it in part.examine(database)]
        with _trying("transport", found):
            if any(isinstance(it, IsCopy) for it in errors):  # a probe would join the original's workers
                raise Unavailable("It is not tried from a copy.")
            found += _transport(database, activity, queues)
    with _trying("payload store", found):
        found += [Check("payload store", "ok", _payload_store())]
    return found


@contextmanager
def _trying(name: str, found: list[Check]) -> Iterator[list[RunlaneError]]:
    errors: list[RunlaneError] = []
    try:
        yield errors
    except RunlaneError as error:
        errors.append(error)
        found.append(Check(name, "failed", str(error)))


def _server(server: health.Server) -> Iterator[Check]:
    said = f"PostgreSQL {server.version}."
    if not server.direct:
        said += " It is behind a pooler, so idle workers and relays find new tasks by polling."
    if server.durable:
        yield Check("database", "ok", said)
    else:
        yield Check("database", "warning", f"{said} A crash can lose commits: turn on fsync and synchronous_commit.")

    if server.oldest_seconds is None:
        yield Check("oldest transaction", "ok", "This role sees no other that is open.")
        return
    said = f"Open for {server.oldest_seconds:,.1f} s ({server.oldest_whose})."
    if server.oldest_seconds < _OLD_TRANSACTION_SECONDS:
        yield Check("oldest transaction", "ok", said)
    else:
        yield Check("oldest transaction", "warning", f"{said} Every claim gets slower until it ends.")


def _workers(activity: health.Activity) -> Check:
    if not activity.workers:
        return Check("workers", "warning", "No worker is alive. Start one with `runlane worker APP`.")
    if activity.unserved:
        waiting = ", ".join(f"{name!r} in the queue {queue}" for queue, name in sorted(activity.unserved)[:5])
        return Check("workers", "warning", f"{activity.workers} alive, but none has a handler for {waiting}.")
    return Check("workers", "ok", f"{activity.workers} alive.")


def _failures(found: health.Failures) -> Check:
    said = f"{found.recent:,} in the last hour, against {found.usual:,.1f} an hour in the day before."
    if found.share <= 0.05 and found.recent <= 5 + 3 * found.usual:
        return Check("failures", "ok", said)
    said += f" That is {found.share:.0%} of the latest tasks, and most are {found.commonest!r}."
    return Check("failures", "warning", f"{said} See `runlane tasks list --state dead_letter`, and `--state failed`.")


def _reviews(database: Database) -> Check:
    if not (count := database.run(metrics.measure_work(None))["in_review"]):
        return Check("reviews", "ok", "No effect is in doubt, and no replay has stopped.")
    said = f"{count:,} task(s) have an effect in doubt or a replay that stopped. See `runlane tasks reviews`."
    return Check("reviews", "warning", said)


def _transport(database: Database, activity: health.Activity | None, queues: Sequence[str]) -> Iterator[Check]:
    if (chosen := broker()) is None:
        yield Check("transport", "ok", "postgres: workers read the outbox.")
    else:
        names = sorted({"default", *queues, *(activity.queues if activity else ())})
        yield from asyncio.run(_queues(*chosen, names, database, activity))
    if activity is None or not (chosen or activity.workers_on_broker):
        return
    if activity.relays:
        yield Check("relays", "ok", f"{activity.relays} alive.")
    else:
        said = "No relay is alive, so workers on the broker get nothing. Start one with `runlane relay`."
        yield Check("relays", "warning", said)
    if activity.set_aside:
        said = f"{activity.set_aside:,} malformed or foreign in the last day. See `runlane channels --set-aside`."
        yield Check("messages", "warning", said)


async def _queues(
    address: Address, security: Security, names: Sequence[str], database: Database, activity: health.Activity | None
) -> list[Check]:
    async def reached_a_worker(channel: str) -> bool:
        return activity is not None and await asyncio.to_thread(database.run, channels.take_probe(channel))

    async def check(queue: str) -> Check:
        name = f"broker, queue {queue}"
        served = activity is not None and queue in activity.ready_queues  # then joining would only disturb them
        try:
            seconds = await probe.round_trip(address, security, queue, reached_a_worker, join=not served)
        except RunlaneError as error:
            return Check(name, "failed", str(error))
        route = f"the topic {address.topic_for(queue)} and the group {address.group_for(queue)} at {address.endpoint}"
        return Check(name, "ok", f"A message went through {route} in {seconds:.2f} s.")

    return await asyncio.gather(*map(check, names))


def _payload_store() -> str:
    if not (url := settings().payload_store):
        return "None is set, so every value stays in the ledger."
    store = ObjectStore(url)
    key = store.put("doctor", uuid.uuid4().bytes)
    try:
        store.get(key)
        if key not in (found.key for found in store.list("doctor")):
            raise Unavailable(f"The payload store {store.url} does not list what it holds, so orphans would stay.")
    finally:
        store.delete([key])
    return f"An object was written to {store.url}, read, listed and deleted."
