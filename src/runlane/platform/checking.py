"""Replays the tasks that have begun against an app's code, ahead of its deploy."""

import asyncio
from collections import defaultdict
from contextlib import closing
from typing import NamedTuple

from runlane.ledger.steps import journal
from runlane.platform.app import App, locator_of, served_by
from runlane.workers import lifespan
from runlane.workers.dry_run import DryRuntime, Finding, Verdict, dry_run

_AT_ONCE = 50


class Group(NamedTuple):
    """Tasks of one name with the same finding."""

    verdict: Verdict
    name: str
    reason: str
    task_ids: list[str]


async def check(app: App, tenant: str | None, name: str | None) -> tuple[int, list[Group]]:
    """Gives how many tasks there are, and what was found."""
    found: dict[tuple[str, Finding], list[str]] = defaultdict(list)
    setup = served_by(app)
    with closing(DryRuntime(locator_of(app), setup)) as runtime:
        handlers = await runtime.run_once(setup.all_handlers())
        claims = await runtime.run_once(journal.begun(tenant, name))
        remaining = iter(claims)

        async def replay() -> None:
            for claim in remaining:
                findings = [Finding("unknown", "This app has no such task.")]
                if claim.name in handlers:
                    findings = await dry_run(claim, handlers[claim.name], runtime)
                for finding in dict.fromkeys(findings):
                    found[claim.name, finding].append(claim.task_id)

        async with lifespan.opened(setup.lifespan) as runtime.resources:
            await asyncio.gather(*(replay() for _ in range(_AT_ONCE)))
    return len(claims), sorted(Group(it.verdict, name, it.reason, sorted(ids)) for (name, it), ids in found.items())
