"""Looking at real servers and processes from outside."""

import os
from pathlib import Path

import psycopg
import pytest

IS_ROOT = os.geteuid() == 0
as_root = pytest.mark.skipif(not IS_ROOT, reason="only root hands the server to another account")

# A command that joins a home, prints the URL, and leaves when its input ends.
USER = """
import sys
from runlane.embedded import EmbeddedPostgres
with EmbeddedPostgres(sys.argv[1], durable=False) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""


def ask(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


def has_table(url, name):
    return ask(url, f"SELECT to_regclass('{name}') IS NOT NULL")


def _status(pid):
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def is_running(pid):
    try:
        return _status(pid)[0] != b"Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def parent_of(pid):
    return int(_status(pid)[1])


def is_pending(signal, pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return any(int(line.split()[1], 16) & (1 << (signal - 1)) for line in lines if line.startswith("ShdPnd:"))
