"""Decision records, and a point's report, drawn for a terminal."""

from collections.abc import Sequence

from runlane.cli.output import brief, print_table, say
from runlane.decisions.models import StoredDecision
from runlane.decisions.tools import stored
from runlane.decisions.words import question_of


def print_decisions(found: Sequence[StoredDecision]) -> None:
    headers = ("id", "at", "point", "task", "mode", "status", "baseline", "suggestion", "effective", "outcome")
    rows = (
        (it.id, it.at, question_of(it), it.task_id, it.mode, _finding(it), *_answers(it), _outcome(it)) for it in found
    )
    print_table(headers, rows, empty="No decisions are on record.")


def print_decision(record: StoredDecision) -> None:
    baseline, suggestion, effective = _answers(record)
    point = f"{question_of(record)} (version {record.policy_version}, {record.mode})"
    say("Decision", record.id, point, f"{_finding(record)},", _outcome(record))
    sure = "" if record.confidence is None else f" at {record.confidence:.2f} against {record.threshold:g}"
    say(f"  baseline {baseline}, suggestion {suggestion}{sure}, effective {effective} from {record.source}")
    if record.detail:
        say(" ", record.detail)


def print_report(it: stored.PointReport) -> None:
    found, policy = it.report, it.policy
    say(f"{policy.name}, version {policy.version}, {policy.mode}", style="bold")
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in found.reasons.items())
    lines = {
        "decisions": f"{found.decisions:,} over {found.days:.1f} days, {found.guarded:,} of them settled by a guard",
        "agreement": f"{_share(found.agreement)} with the baseline, of the answers that passed the gate",
        "errors": _share(found.error_rate),
        "unsure": _share(found.unsure_rate),
        "reasons": reasons or "none",
        "dropped": f"{found.dropped:,} ({_share(found.drop_rate)})",
        "missing outcomes": f"{found.missing_outcomes:,}",
        "latency, p95": "-" if found.p95_ms is None else f"{found.p95_ms:,.1f} ms",
        "enforce would have": f"changed {found.would_change:,} shadow decisions and so blocked {found.would_block:,}, "
        f"sent {found.would_review:,} to review and flagged {found.would_flag:,}",
    }
    if it.graduated is not None:
        lines["graduation"] = "met" if it.graduated else "not met"
    for check in it.graduation:
        measured = "nothing" if check.measured is None else f"{check.measured:,.6g}"
        lines[f"  {check.criterion}"] = (
            f"{check.required:,.6g}, measured {measured}: {'met' if check.met else 'not met'}"
        )
    for name, text in lines.items():
        say(f"  {name:20}", text)


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _finding(record: StoredDecision) -> str:
    return f"{record.status} ({record.reason})" if record.reason else record.status


def _answers(record: StoredDecision) -> list[str]:
    return ["-" if value is None else brief(value) for value in (record.baseline, record.suggestion, record.effective)]


def _outcome(record: StoredDecision) -> str:
    if record.cleared_by:
        return f"{record.outcome}, flag cleared by {record.cleared_by}"
    return f"{record.outcome}, flagged" if record.flagged else record.outcome
