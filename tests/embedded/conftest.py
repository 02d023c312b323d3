import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from runlane.embedded import EmbeddedPostgres
from tests.embedded.support import USER


def _open_directory():
    directory = Path(tempfile.mkdtemp(prefix="rl-", dir="/tmp")).resolve()
    directory.chmod(0o755)
    return directory


@pytest.fixture
def place():
    """A short directory that every account may enter, which pytest's own are not."""
    directory = _open_directory()
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def embedded(place):
    """Makes servers, and discards their homes afterwards."""
    made = []

    def make(home, *, durable=False):
        made.append(EmbeddedPostgres(home, durable=durable))
        return made[-1]

    yield make
    for server in made:
        server.close()
    for server in made:
        server.discard()


@pytest.fixture(scope="package")
def home():
    """One initialised home for the tests that need no first run. Its server is stopped between tests."""
    directory = _open_directory()
    with EmbeddedPostgres(directory / "home", durable=False) as server:
        pass
    yield server.home
    server.discard()
    shutil.rmtree(directory)


@pytest.fixture
def server(home):
    """A user of the shared home that has not joined yet."""
    server = EmbeddedPostgres(home, durable=False)
    yield server
    server.close()


@pytest.fixture
def command():
    """Starts other processes that use a home, each in a process group of its own."""
    started = []

    def start(home, program=USER):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen([sys.executable, "-c", program, home], text=True, process_group=0, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
