"""`runlane migrate` and `runlane audit`."""

from collections.abc import Sequence

from runlane.cli.options import AsJson
from runlane.cli.output import print_json, say, state
from runlane.ledger import version
from runlane.platform.client import Client
from runlane.platform.location import locator
from runlane.schemas.errors import Conflict
from runlane.schemas.records import Finding


def migrate() -> None:
    """Create or upgrade the schema. Safe to run from many processes at once."""
    from runlane.ledger.migrate import migrate

    changed = migrate(locator()())
    say(f"The schema {'was brought to' if changed else 'is at'} revision {version.revision()}.")


def audit(as_json: AsJson = False) -> None:
    """Check from the stored rows that the promises were kept."""
    with Client() as client:
        findings = client.audit()
    if as_json:
        print_json(findings)
    else:
        print_findings(findings)
    require_clean(findings)


def print_findings(findings: Sequence[Finding]) -> None:
    for finding in findings:
        promise = f"(promise {finding.promise})" if finding.promise else ""
        say(" ", state("FAILED" if finding.violations else "ok"), finding.check, promise)
        if finding.violations:
            say(f"    {finding.violations:,} found, such as {', '.join(finding.examples)}")


def require_clean(findings: Sequence[Finding]) -> None:
    if failed := sum(bool(finding.violations) for finding in findings):
        raise Conflict(f"The audit failed {failed} of its {len(findings)} checks.")
