"""Making the data directory, all at once or not at all."""

import logging
import shutil
from pathlib import Path

from runlane.embedded import binaries, root_data
from runlane.embedded.files import flush, write_path
from runlane.embedded.home import Home
from runlane.embedded.locks import LockFile
from runlane.embedded.system_account import SystemAccount
from runlane.schemas.errors import Unavailable

log = logging.getLogger("runlane.embedded")

# Not `runlane`: a role of that name would have the ledger's schema on its search path, unlike roles in production.
SUPERUSER = "postgres"


def output_tail(output: str) -> str:
    """The end of a program's output, on one line."""
    lines = [" ".join(line.split()) for line in output.splitlines() if line.strip()]
    return " | ".join(lines[-5:])[-1000:] or "no output"


def ensure(home: Home, lock: LockFile, *, durable: bool) -> None:
    """See that `home.data` is a data directory. The caller holds the join lock."""
    if home.data_record.exists():
        root_data.claim_store(home)
    elif not home.data.exists():
        _create(home, lock, durable=durable)
    if not (home.data / "PG_VERSION").exists():
        raise Unavailable(
            f"{home.data} is not a PostgreSQL data directory, as it has no PG_VERSION; "
            f"restore it, or delete {home.directory} to begin with an empty database."
        )


def _create(home: Home, lock: LockFile, *, durable: bool) -> None:
    account = SystemAccount.for_data(home.data)
    programs = binaries.choose(home.data, account)
    if account.can_reach(home.directory):
        _initialise(home.data, programs, account, lock, durable=durable)
        return
    data = root_data.make_store(home, account, durable=durable)
    if not data.exists():  # it does if the last start ended just before recording it
        _initialise(data, programs, account, lock, durable=durable)
    write_path(home.data_record, data)
    log.log(
        logging.WARNING if durable else logging.DEBUG,
        "PostgreSQL runs as %s in place of root and cannot reach %s, so its data is kept in %s.",
        account.name,
        home.path,
        data,
    )


def _initialise(data: Path, programs: Path, account: SystemAccount, lock: LockFile, *, durable: bool) -> None:
    draft = data.with_name("data.new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        account.give(draft)
        options = ["-E", "UTF8", "--locale=C", "-U", SUPERUSER, "--auth-local=trust", "--auth-host=reject"]
        if not durable:
            options.append("--no-sync")
        with binaries.initdb_of(programs) as program:
            # initdb shares the lock, so that if this process is killed the next one waits for initdb to finish.
            initdb = account.run([program, "-D", draft, *options], pass_fds=[lock.descriptor])
        if initdb.returncode != 0:
            raise Unavailable(
                f"PostgreSQL could not create {data} ({output_tail(initdb.stdout)}); "
                "fix that, or set RUNLANE_DATABASE_URL."
            )
        draft.rename(data)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if durable:
        # Else a power cut could undo the rename, and the next start would delete the data as a draft.
        flush(data.parent)
