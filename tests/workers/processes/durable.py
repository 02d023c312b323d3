"""Import `server` into a test module, and its tests get a PostgreSQL of their own, which they may crash."""

import tempfile
from pathlib import Path

import pytest

from runlane.embedded import EmbeddedPostgres


@pytest.fixture(scope="module")
def server():
    server = EmbeddedPostgres(Path(tempfile.mkdtemp(prefix="runlane-tests-")), durable=True)
    yield server
    server.discard()
