import psycopg

from tests.support.hosted import admin_url


def rows_read(url, statement, *params):
    """How many rows and index entries of the task and outbox tables one statement reads."""
    counters = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'runlane'::regnamespace AND relname ~ '^(task|outbox)'
    """
    with psycopg.connect(admin_url(url)) as connection:
        connection.execute(statement, params)
        return connection.execute(counters).fetchone()[0]


def notices(client):
    """The events that were written, oldest first."""
    return [task.args["event"] for task in reversed(client.tasks(name="runlane.notify"))]


def whole_ledger(url):
    """Every row of every table, as text."""
    with psycopg.connect(url) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'runlane'").fetchall()
        return {name: str(connection.execute(f"SELECT t::text FROM runlane.{name} t").fetchall()) for (name,) in tables}


def running(client, lane, **options):
    client.enqueue("job", **options)
    [claim] = lane.claim()
    return claim
