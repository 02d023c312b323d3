import asyncio

from runlane.ledger.channels import channels
from runlane.ledger.runs import polls
from runlane.relay.rocketmq import Consumer, Producer
from tests.relay.rocketmq.support import once_available, take
from tests.relay.transports.rig import PostgresRig
from tests.support.lane import Lane
from tests.support.waiting import until

READY = "SELECT 1 FROM runlane.receiver WHERE worker LIKE %s"


class BrokerRig(PostgresRig):
    def __init__(self, fleet, client, sql, address):
        super().__init__(fleet, client, sql)
        self.address, self.relays = address, []
        fleet.env["RUNLANE_TRANSPORT"] = str(address)
        fleet.env["RUNLANE_LEASE_SECONDS"] = "10"  # a broker's start must not starve a healthy worker of its lease

    def relay(self):
        self.relays.append(relay := self.fleet.start("relay"))
        until(lambda: "publishes the outbox" in relay.output or relay.poll() is not None, "the relay to start")
        assert relay.poll() is None, relay.output
        return relay

    def worker(self, *options, relay=True, **env):
        if relay and not self.relays:
            self.relay()
        worker = super().worker(*options, **env)
        subscribed = READY + " AND (queues <> '{}' OR worker IN (SELECT worker FROM runlane.task_run))"
        until(lambda: self.sql(subscribed, f"%:{worker.pid}:%") or worker.poll() is not None, "a subscription")
        return worker

    def still_owes(self, task_id):
        """The broker itself must give the envelope again, so the relay, which would send another, is ended first."""
        while self.relays:
            self.relays.pop().crash()

        async def look():
            async with Consumer(self.address, invisible_for=10) as consumer:
                found = await take(consumer, seconds=40)
                await consumer.acknowledge(found)
                return any(task_id.encode() in delivery.body for delivery in found)

        try:
            return asyncio.run(look())
        except TimeoutError:
            return False

    def send(self, channel, body):
        async def send():
            async with Producer(self.address) as producer:
                await once_available(lambda: producer.send(channel, body))

        asyncio.run(send())

    def pretend_to_serve(self, name):
        """Makes relays publish as if a worker were subscribed, so that the test can read the messages itself."""
        lane = Lane(self.fleet.env["RUNLANE_DATABASE_URL"], names=(name,))
        lane.run(polls.register(lane.claimant, 100))
        lane.run(channels.report_ready(lane.claimant.id, ["default"], 600))
        lane.close()
