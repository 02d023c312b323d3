"""Plays a worker by hand against the real ledger, one statement at a time."""

import json

from runlane.ledger import journal, scratch, turns
from runlane.ledger.database import Database
from runlane.ledger.turns import Claimant


class Lane:
    def __init__(self, url, worker="worker-1", names=("job",), queues=("default",), **policy):
        self.database = Database(lambda: url)
        self.run = self.database.run
        policy = {"queue": "default", "attempts": 3, "timeout": 3600} | policy
        self.claimant = Claimant(worker, queues, dict.fromkeys(names, policy), lease=600)

    def turn(self, outcomes=(), room=0, **options):
        return self.run(turns.turn(self.claimant, outcomes, room, **{"solo_room": room} | options))

    def claim(self, room=100, **options):
        """Takes turns until the room is used or nothing more can start."""
        claims = []
        while True:
            turn = self.turn(room=room - len(claims), **options)
            claims += turn.claims
            if not turn.more or len(claims) == room:
                return claims

    def settle(self, claim, how="succeeded", result=None, **details):
        """Says whether the ledger took the outcome."""
        outcome = {"id": claim.task_id, "fence": claim.fence, "how": how, "result": json.dumps(result), **details}
        return not self.turn([outcome]).refused

    def store(self, claim, name, value=None, status="done", **details):
        """Says whether the run may go on."""
        entry = {"id": claim.task_id, "fence": claim.fence, "kind": "step", "name": name, "occurrence": 1}
        text = json.dumps(value) if status == "done" else None
        return not self.run(journal.store([entry | {"status": status, "value": text} | details]))

    def sweep(self):
        return self.run(turns.sweep(self.claimant))

    def advance(self, seconds, *, sweep=True):
        self.run(scratch.skip_ahead(seconds))
        if sweep:
            self.sweep()

    def close(self):
        self.database.close()
