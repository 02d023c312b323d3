"""The server admits whoever reaches its socket, so nobody else may."""

import os
import stat
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from runlane.embedded.system_account import SystemAccount
from runlane.schemas.errors import Unavailable
from tests.embedded.support import as_root, ask

pytestmark = pytest.mark.processes


def test_the_server_opens_no_port_and_its_files_are_private_under_any_umask(place, embedded):
    server = embedded(place / "home")
    umask = os.umask(0)
    try:
        url = server.start()
    finally:
        os.umask(umask)
    socket_directory = Path(conninfo_to_dict(url)["host"])

    assert ask(url, "SHOW listen_addresses") == ""
    for path in (socket_directory, socket_directory / ".s.PGSQL.5432", server.data):
        assert stat.S_IMODE(path.stat().st_mode) == 0o700
    for path in (server.home, server.home / "postgres", server.home / "postgres/server.log"):
        assert not path.stat().st_mode & 0o066
    assert not any(path.stat().st_mode & 0o022 for path in server.home.rglob("*"))


@as_root
def test_another_user_cannot_connect(server):
    psql = [server.binaries / "psql", "-X", server.start(), "-c", "SELECT 1"]

    assert SystemAccount.for_data(server.data).run(psql).returncode == 0
    assert "Permission denied" in SystemAccount(54321, 54321).run(psql).stdout


def test_a_link_in_place_of_the_socket_directory_is_refused(server, place):
    socket_directory = Path(conninfo_to_dict(server.start())["host"])
    server.close()
    socket_directory.symlink_to(place)
    try:
        with pytest.raises(Unavailable, match="not a directory of this user's"):
            server.start()
    finally:
        socket_directory.unlink()
    assert stat.S_IMODE(place.stat().st_mode) == 0o755


def test_libpq_variables_meant_for_another_server_change_nothing(server, place, monkeypatch):
    for name in ("PGHOST", "PGDATA", "PGUSER", "PGDATABASE", "PGHOSTADDR"):
        monkeypatch.setenv(name, str(place / "other"))
    monkeypatch.setenv("PGPORT", "1")
    monkeypatch.setenv("PGSSLMODE", "require")

    assert ask(server.start(), "SHOW data_directory") == str(server.data)
