"""The conditions of `--hosted` hold for each kind of ledger that a test can get. And the grants that a role needs."""

from contextlib import closing

import psycopg
import pytest

from runlane import Client, Unavailable
from runlane.ledger import scratch
from runlane.ledger.migrate import migrate
from runlane.ledger.reading import health
from tests.support.hosted import ROLE, SETTINGS, admin_url
from tests.support.lane import Lane

pytestmark = pytest.mark.hosted


@pytest.fixture(params=["reused", "new", "sandbox"])
def ledger(request, server):
    if request.param == "new":
        with scratch.database(server.start()) as url:
            yield url
    else:
        yield request.getfixturevalue("url") if request.param == "reused" else request.getfixturevalue("box").url


def test_a_client_changes_backend_between_transactions_and_loses_its_prepared_statements(ledger):
    with psycopg.connect(ledger, autocommit=True) as first, psycopg.connect(ledger) as second:
        backend = first.execute("SELECT pg_backend_pid()", prepare=True).fetchone()
        assert second.execute("SELECT pg_backend_pid()").fetchone() == backend
        with pytest.raises(psycopg.errors.InvalidSqlStatementName):
            first.execute("SELECT pg_backend_pid()", prepare=True)
        second.execute("DEALLOCATE ALL")


@pytest.mark.parametrize("leaving", ["SET jit = off", "LISTEN x", "SELECT pg_advisory_lock(1)", "PREPARE x AS SELECT"])
def test_what_is_left_on_a_pooled_connection_fails_the_test(server, leaving):
    with pytest.raises(AssertionError, match="left on a pooled"), scratch.database(server.start()) as url:  # noqa: SIM117
        with psycopg.connect(url) as later, psycopg.connect(url) as careless:
            later.execute("SELECT 1")
            careless.execute(leaving)


def test_the_role_owns_its_database_and_has_no_other_right(ledger):
    with psycopg.connect(ledger) as connection:
        found = connection.execute(
            """SELECT r.oid = d.datdba, rolsuper OR rolcreatedb OR rolcreaterole OR rolreplication OR rolbypassrls,
                EXISTS (SELECT FROM pg_auth_members WHERE member = r.oid)
            FROM pg_roles r, pg_database d WHERE rolname = session_user AND datname = current_database()"""
        )
        assert found.fetchall() == [(True, False, False)]


def test_the_server_writes_times_in_its_own_way(ledger):
    with psycopg.connect(ledger) as connection:
        assert {name: connection.execute(f"SHOW {name}").fetchone()[0] for name in SETTINGS} == SETTINGS
        written = connection.execute("SELECT timestamptz '2030-01-31 12:00Z'::text")
        assert written.fetchone() == ("01/02/2030 01:45:00 +1345",)


def test_a_schema_of_its_own_in_anothers_database_is_enough(server):
    with scratch.database(server.start(), migrated=False) as url:
        with psycopg.connect(admin_url(url), autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {admin.info.dbname} OWNER TO CURRENT_USER")
            admin.execute(f"REVOKE TEMPORARY ON DATABASE {admin.info.dbname} FROM PUBLIC")
            with pytest.raises(Unavailable, match="refused this role"):
                migrate(url)
            admin.execute(f"CREATE SCHEMA runlane AUTHORIZATION {ROLE}")
        migrate(url)
        with Client(url) as client, closing(Lane(url)) as lane:
            task = client.enqueue("job", session="s")
            assert lane.drain() == [task.id]
            assert not any(finding.violations for finding in client.audit())


def test_another_roles_transaction_is_seen_with_pg_read_all_stats(url, sql):
    with psycopg.connect(admin_url(url)) as report:
        report.execute("SELECT 1")
        sql(f"GRANT pg_read_all_stats TO {ROLE}")
        try:
            assert health.server(url).oldest_whose == f"pid {report.info.backend_pid}, role {report.info.user}"
        finally:
            sql(f"REVOKE pg_read_all_stats FROM {ROLE}")
