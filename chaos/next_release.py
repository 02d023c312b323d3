"""A later release to upgrade to: a copy of this one, with a migration of the hot tables and changes to hot routines."""

import re
import shutil
from pathlib import Path

import runlane
from runlane.ledger import routines, version

_MIGRATION = '''from alembic import op

revision = "{next}"
down_revision = "{this}"


def upgrade() -> None:
    op.execute("""
        ALTER TABLE runlane.task_row ADD claimed_under integer;
        ALTER TABLE runlane.outbox ADD offered_under integer DEFAULT 2;
        CREATE INDEX task_claimed_under ON runlane.task_row (claimed_under) WHERE claimed_under > 2;
        {more}""")
'''
_NOTE_CLAIMS = """    UPDATE runlane.task_row t SET claimed_under = release WHERE t.id = ANY (ARRAY(
        SELECT x.id FROM runlane.leased() x WHERE x.leased_by = pg_current_xact_id_if_assigned()::text::bigint));
"""
_ARGUMENT = ", release integer DEFAULT 2"
# A routine that gains an argument is dropped and made anew, under the feet of prepared calls.
_EDITS = [
    ("routines.py", r"^VERSION = \d+", f"VERSION = {routines.VERSION + 1}"),
    ("runs/poll.sql", r"(PROCEDURE runlane\.poll\([^)]*)(.*?)(    COMMIT;)", rf"\1{_ARGUMENT}\2{_NOTE_CLAIMS}\3"),
    ("runs/leases.sql", r"FUNCTION runlane\.renew_leases\([^)]*", rf"\g<0>{_ARGUMENT}"),
    ("tasks/enqueue.sql", r"PROCEDURE runlane\.enqueue_plain\([^)]*", rf"\g<0>{_ARGUMENT}"),
    ("common.sql", r"FUNCTION runlane\.wake_workers\([^)]*", rf"\g<0>{_ARGUMENT}"),
]


def build(folder: Path, more: str = "") -> Path:
    """Gives what to put first on PYTHONPATH. `more` is further SQL for its migration."""
    ledger = shutil.copytree(Path(runlane.__file__).parent, folder / "runlane") / "ledger"
    revision = f"{int(version.revision()) + 1:04}"
    script = _MIGRATION.format(next=revision, this=version.revision(), more=more)
    (ledger / f"migrations/versions/{revision}_next.py").write_text(script)
    for name, pattern, replacement in _EDITS:
        text, count = re.subn(pattern, replacement, (ledger / name).read_text(), flags=re.DOTALL | re.MULTILINE)
        if count != 1:
            raise LookupError(f"{name} has {count} matches of {pattern}, and the next release needs one.")
        (ledger / name).write_text(text)
    return folder
