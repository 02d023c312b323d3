"""Every weekday morning: read this repository's git log, write a digest, and publish it once a person approves.

runlane dev examples.git_digest:app        # leave it running
runlane schedules trigger git-digest       # in another terminal, to try it now
runlane approvals list
runlane approvals approve APPROVAL_ID      # writes digests/DATE.md
"""

import subprocess
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel

from runlane import App, Context, Permanent

app = App()


class Commit(BaseModel):
    hash: str
    day: str
    author: str
    subject: str


@app.schedule(id="git-digest", cron="0 8 * * mon-fri", timezone="UTC")
@app.task(timeout=120)
async def git_digest(ctx: Context, repository: Path = Path(), days: int = 7, folder: Path = Path("digests")) -> dict:
    # Whatever could differ between attempts is read in a step, so the text that is approved is the text published.
    until = await ctx.step("until", planned_or_present, ctx.scheduled_fire_time)
    commits = await ctx.step("read log", read_log, repository, until - timedelta(days=days), until)
    if not commits:
        return {"published": None, "reason": f"no commits in {days} days"}

    digest, path = write_digest(commits, until), folder / f"{until:%Y-%m-%d}.md"
    verdict = await ctx.approval("publish", {"path": path, "digest": digest}, expires=timedelta(days=1))
    if not verdict.approved:
        return {"published": None, "reason": "expired" if verdict.expired else f"rejected by {verdict.by}"}

    # Writing the same file twice does no harm, so this is a step. Sending an email would be `ctx.effect`.
    await ctx.step("publish", publish, path, digest)
    return {"published": path, "commits": len(commits), "approved_by": verdict.by}


def planned_or_present(planned: datetime | None) -> datetime:
    """A late or backfilled run reports on the time that it was planned for."""
    return planned or datetime.now(UTC)


def read_log(repository: Path, since: datetime, until: datetime) -> list[Commit]:
    span = [f"--since={since.isoformat(timespec='seconds')}", f"--until={until.isoformat(timespec='seconds')}"]
    command = ["git", "-C", repository, "log", "--no-merges", "-z", "--format=%h%n%cs%n%an%n%s", *span]
    log = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if log.returncode:
        raise Permanent(log.stderr.strip())  # a retry would not make it a repository
    entries = (entry.split("\n", 3) for entry in log.stdout.split("\0") if entry)
    return [Commit(hash=hash, day=day, author=author, subject=subject) for hash, day, author, subject in entries]


def write_digest(commits: list[Commit], until: datetime) -> str:
    lines = [f"# {len(commits)} commits up to {until:%Y-%m-%d}"]
    for day, of_day in groupby(commits, key=lambda commit: commit.day):
        lines += ["", f"## {day}", "", *(f"- {commit.subject} ({commit.author}, `{commit.hash}`)" for commit in of_day)]
    return "\n".join(lines) + "\n"


def publish(path: Path, digest: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(digest, encoding="utf-8")
    draft.replace(path)  # readers never see half a file
