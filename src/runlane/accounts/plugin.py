"""In a worker: a task does not run for an account that is disabled or removed."""

from runlane.workers.journal import Journal
from runlane.workers.middleware import FeatureMiddleware, Proceed, Refused, RunCall
from runlane.workers.plugins import Plugin


class BarredCreator(FeatureMiddleware):
    precedes_args = True

    def applies(self, journal: Journal) -> bool:
        return "creator_status" in journal.claim.facts and not journal.claim.ending

    async def run(self, call: RunCall, proceed: Proceed) -> None:
        claim = call.journal.claim
        raise Refused(f"The account that created it, {claim.created_by!r}, is {claim.facts['creator_status']}.")


def plugin() -> Plugin:
    return Plugin(middleware=[BarredCreator()])
