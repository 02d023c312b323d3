"""The stored ledgers: one folder for each released schema revision, with a dump and what its release read from it."""

import hashlib
import json
import subprocess
from pathlib import Path

from runlane.ledger import migrations, version
from tests.compatibility.jobs import LARGE

LEDGERS = Path(__file__).with_name("ledgers")
PRESENT = LEDGERS / version.revision()
REMAKE = "make stored-ledger"
REPLACE = f"{REMAKE} ARGS=--unreleased"
APP = "tests.compatibility.jobs:app"
QUEUES = ("--queue", "default", "--queue", "notices")


def migration_digests():
    scripts = sorted(Path(migrations.__file__).with_name("versions").glob("[0-9]*.py"))
    return {script.name: hashlib.sha256(script.read_text("utf-8").encode()).hexdigest()[:16] for script in scripts}


def read_kept(folder):
    return json.loads((folder / "readings.json").read_bytes())


# The dump stands for a ledger that is upgraded where it is, and not for a copy.
_AS_IF_IN_PLACE = "DO $$ BEGIN UPDATE runlane.original SET place = NULL; EXCEPTION WHEN undefined_table THEN END $$"


def restore(folder, programs, url, payloads):
    """Loads the dump, and gives what was kept beside it."""
    load = [programs / "psql", "--no-psqlrc", "--quiet", "--single-transaction", "--set", "ON_ERROR_STOP=1"]
    subprocess.run(
        [*load, "--file", folder / "ledger.sql", "--command", _AS_IF_IN_PLACE, url],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    kept = read_kept(folder)
    for key, value in kept["objects"].items():  # too large to commit. Each key ends in a digest, which reads check
        (payloads / key).parent.mkdir(parents=True)
        (payloads / key).write_text(value.replace("LARGE", LARGE))
    return kept


def declare_model(client, url, folder):
    (folder / "models.json").write_text(json.dumps({"models": {"scripted": {"url": url, "free": True}}}))
    client.apply(folder / "models.json")
