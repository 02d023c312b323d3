"""Any directory can be a home, and its data is its own."""

import subprocess
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from runlane.embedded import EmbeddedPostgres
from runlane.schemas.errors import Unavailable
from tests.embedded.support import ask, has_table, is_running
from tests.support.waiting import until

pytestmark = pytest.mark.processes


def test_data_is_kept_wherever_the_home_is_moved(place, embedded):
    server = embedded(place / "home")
    ask(server.start(), "CREATE TABLE kept ()")
    names = ["a b 数据 é", 'it\'s "$x" `y` \\', "50%41&a=b+c#?", "one,two", "latin-\udce9", "/".join(["x" * 240] * 3)]
    for name in names:
        server.close()
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        for parent in Path(name).parents:
            (place / parent).chmod(0o755)
        server = embedded(server.home.rename(place / name))
        assert has_table(server.start(), "kept"), name


def test_a_first_run_works_in_a_long_awkward_home_and_without_a_locale(place, embedded, monkeypatch):
    for name in ("LANG", "LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)
    server = embedded(place / ('it\'s "数据", $HOME \\ ' + "x" * 200))
    url = server.start()
    socket_directory = Path(conninfo_to_dict(url)["host"])

    assert ask(url, "SHOW server_encoding") == "UTF8"
    server.close()
    assert not socket_directory.exists()


def test_a_relative_home_stays_put_when_the_process_changes_directory(server, monkeypatch):
    monkeypatch.chdir(server.home.parent)
    relative = EmbeddedPostgres(Path(server.home.name))
    monkeypatch.chdir("/")
    with relative:
        assert relative.url == server.start()


@pytest.mark.parametrize("private", [False, True], ids=["open parent", "private parent"])
def test_a_deleted_home_takes_its_server_and_data_with_it(place, embedded, private):
    place.chmod(0o700 if private else 0o755)
    old = embedded(place / "home")
    ask(old.start(), "CREATE TABLE forgotten ()")
    pid = old.pid
    # The server may still write a file while its directory is being emptied.
    until(lambda: subprocess.run(["rm", "-rf", old.home]).returncode == 0)
    new = embedded(old.home)

    assert not has_table(new.start(), "forgotten")
    assert new.url != old.url
    until(lambda: not is_running(pid))
    assert old.start() == new.url


def test_discard_leaves_nothing_even_while_another_user_remains(place, embedded):
    place.chmod(0o700)
    server, other = embedded(place / "home"), embedded(place / "home")
    other.start()
    pid, data = other.pid, other.data
    server.discard()

    assert not is_running(pid)
    assert not data.parent.exists()
    assert not server.home.exists()


def test_git_ignores_a_home_but_not_a_project_that_serves_as_one(place, embedded, monkeypatch):
    monkeypatch.setenv("RUNLANE_POSTGRES_BIN", str(place / "missing"))  # the files are laid out before initdb
    subprocess.run(["git", "init", "-q", place], check=True)
    (place / "project").mkdir()
    (place / "project/app.py").touch()
    for home in (place / ".runlane", place / "project"):
        with pytest.raises(Unavailable, match="RUNLANE_POSTGRES_BIN"):
            embedded(home).start()

    untracked = subprocess.check_output(["git", "-C", place, "ls-files", "--others", "--exclude-standard"], text=True)
    assert untracked == "project/app.py\n"
    assert (place / ".runlane/.gitignore").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("file", "Not a directory"),
        ("file/below", "Not a directory"),
        ("two\nlines", "line break"),
        ("/".join(["x" * 200] * 4), "800 bytes"),
        ("project", "not runlane's"),
    ],
    ids=["a file", "below a file", "line break", "too long", "another postgres directory"],
)
def test_an_unusable_home_is_refused_with_the_cause_and_left_as_it_was(place, name, cause):
    (place / "file").touch()
    (place / "project/postgres").mkdir(parents=True)
    (place / "project/postgres/schema.sql").touch()
    before = set(place.rglob("*"))

    with pytest.raises(Unavailable, match=f"{cause}.*RUNLANE_HOME"):
        EmbeddedPostgres(place / name).start()
    assert set(place.rglob("*")) == before
