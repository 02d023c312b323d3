"""The SQL has the layers that the Python has, and the core's part of it stands alone."""

import re
from contextlib import closing
from graphlib import TopologicalSorter
from pathlib import Path

import psycopg
import pytest

import runlane
from runlane import Client
from runlane.ledger import routines, scratch, version
from runlane.ledger.migrate import migrate
from runlane.ledger.retention import retention
from runlane.platform.features import FEATURES
from tests.support.lane import Lane, join, sleep

ROOT = Path(runlane.__file__).parent
LAYERS = ["ledger", *FEATURES]

SQL = {path.relative_to(ROOT): re.sub("--.*", "", path.read_text("utf-8")) for path in routines.files()}
ROUTINES = {name: file for file, sql in SQL.items() for name in re.findall(r"CREATE \w+ runlane\.(\w+)\(", sql)}
TABLES = {
    name: path.relative_to(ROOT)
    for path in ROOT.rglob("tables.py")
    for name in re.findall(r'(?:table|Sequence)\(\s*"(\w+)"', path.read_text("utf-8"))
}
TABLES |= dict.fromkeys(("task", "task_run", "migration_lock", "lane"), Path("ledger"))  # views and a type


def layer(file):
    return LAYERS.index(file.parts[0])


def names_in(file):
    """The routines and tables that it uses, and the hooks that it extends."""
    return {name.partition("__")[0] for name in re.findall(r"(?<!')runlane\.(\w+)", SQL[file])}


def test_a_routine_uses_only_its_own_package_and_those_below():
    defined = ROUTINES | TABLES
    assert [(str(file), name) for file in SQL for name in names_in(file) if layer(defined[name]) > layer(file)] == []


def test_the_statements_in_python_keep_the_same_layers():
    defined = ROUTINES | TABLES
    layers = dict.fromkeys(("ledger", "relay", "scheduler", "workers"), 0) | {it: LAYERS.index(it) for it in FEATURES}
    used = [
        (str(path.relative_to(ROOT)), name)
        for package, own in layers.items()
        for path in (ROOT / package).rglob("*.py")
        if "migrations" not in path.parts
        for name in re.findall(r'(?:runlane\.|\b(?:call|invocation)\(\s*")(\w+)', path.read_text("utf-8"))
        if name in defined and layer(defined[name]) > own
    ]
    assert used == []


def test_no_files_call_each_other_in_a_cycle():
    calls = {file: {ROUTINES[name] for name in names_in(file) & ROUTINES.keys()} - {file} for file in SQL}
    TopologicalSorter(calls).prepare()


def test_only_a_declared_hook_is_extended():
    assert {ROUTINES[name.partition("__")[0]].name for name in ROUTINES if "__" in name} == {"hooks.sql"}


@pytest.fixture
def core(server, monkeypatch):
    """A ledger with no feature's routines or tables."""
    monkeypatch.setattr(routines, "files", lambda: [ROOT / file for file in SQL if layer(file) == 0])
    monkeypatch.setattr(routines, "source", routines.source.__wrapped__)
    monkeypatch.setattr(version, "digest", lambda: "core")
    with scratch.database(server.start(), migrated=False) as url:
        migrate(url)
        with psycopg.connect(url) as connection:
            for table in (name for name, file in TABLES.items() if layer(file) > 0):
                connection.execute(f"DROP TABLE runlane.{table} CASCADE")
        yield url


def test_the_core_works_with_no_feature(core):
    with Client(core) as client, closing(Lane(core)) as lane, psycopg.connect(core, autocommit=True) as connection:
        task = client.enqueue("job", session="line", created_by="someone")
        client.pause("line")
        assert connection.execute("SELECT runlane.task_facts(%s, 10) ->> 'state'", [task.id]).fetchone() == ("queued",)
        client.resume("line")
        [parent] = lane.claim()
        assert lane.store(parent, "load", 1)
        child = lane.spawn(parent)
        lane.suspend(parent, join([child]))
        [run] = lane.claim()
        lane.suspend(run, sleep(60))
        lane.advance(61)
        assert lane.drain() == [child, task.id]

        connection.execute("UPDATE runlane.task_row SET ended_at = now() - interval '2 days'")
        connection.execute("UPDATE runlane.retention SET keep = '1 ms', due_at = now()")
        while lane.run(retention.prune(100)).more:
            pass
        assert connection.execute("SELECT count(*) FROM runlane.task").fetchone() == (0,)
