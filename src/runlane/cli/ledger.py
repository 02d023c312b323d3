"""`runlane migrate` and `runlane audit`."""

from collections.abc import Sequence

from runlane.cli.command import command
from runlane.cli.output import say, state
from runlane.ledger import version
from runlane.platform.client import Client
from runlane.platform.location import locator
from runlane.schemas.errors import Conflict
from runlane.schemas.records import Finding


def migrate() -> None:
    from runlane.ledger.migrate import migrate  # Alembic is slow to import

    changed = migrate(locator()())
    say(f"The schema {'was brought to' if changed else 'is at'} revision {version.revision()}.")


def print_findings(findings: Sequence[Finding]) -> None:
    for finding in findings:
        promise = f"(promise {finding.promise})" if finding.promise else ""
        say(" ", state("FAILED" if finding.violations else "ok"), finding.check, promise)
        if finding.violations:
            say(f"    {finding.violations:,} found, such as {', '.join(finding.examples)}")


def require_clean(findings: Sequence[Finding]) -> None:
    if failed := sum(bool(finding.violations) for finding in findings):
        raise Conflict(f"The audit failed {failed} of its {len(findings)} checks.")


@command(print_findings, verify=require_clean)
def audit(client: Client) -> list[Finding]:
    return client.audit()
