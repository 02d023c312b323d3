"""The way to back up and restore that the manual gives."""

import subprocess
from contextlib import closing

import pytest

from runlane import Client
from runlane.ledger import scratch, version
from runlane.ledger.connections.database import Database
from runlane.ledger.copies.recognition import IsCopy
from runlane.ledger.migrate import migrate
from tests.support.fixtures import assert_clean_audit
from tests.support.hosted import directly
from tests.support.lane import Lane


def test_a_restored_ledger_goes_on_from_its_stored_steps(server, url, client, lane, tmp_path):
    first, second = (client.enqueue("job", session="s") for _ in range(2))
    (claim,) = lane.claim()
    assert lane.store(claim, "load", 7)
    programs, dump = server.binaries, tmp_path / "runlane.dump"
    subprocess.run(
        [programs / "pg_dump", "--format=custom", "--schema=runlane", "--file", dump, directly(url)], check=True
    )

    with scratch.database(server.start(), migrated=False) as copy, Client(copy) as restored:
        subprocess.run(
            [programs / "pg_restore", "--no-owner", "--exit-on-error", "--dbname", directly(copy), dump], check=True
        )
        migrate(copy)
        with pytest.raises(IsCopy, match="restored from a dump"), closing(Database(lambda: copy)) as service:
            service.run(version.require_current())
        assert restored.ledger().is_copy
        assert restored.adopt_ledger().id == client.ledger().id
        assert [entry.action for entry in restored.audit_log()] == ["ledger.adopt"]
        successor = Lane(copy, "worker-2")
        successor.advance(601)
        (again,) = successor.claim()

        assert (again.task_id, again.attempt) == (first.id, 2)
        assert again.fence > claim.fence
        assert successor.replayed(again) == {"load": 7}
        assert successor.settle(again)
        third = restored.enqueue("job", session="s")
        assert successor.drain() == [second.id, third.id]
        successor.close()
        assert_clean_audit(copy)
