"""What applying a `decisions` section changes."""

import json
from collections.abc import Container, Mapping
from dataclasses import dataclass

from runlane.decisions.models import Mode
from runlane.decisions.policies import DecisionsSection, Policy


@dataclass(frozen=True)
class Changes:
    changed: dict[str, Policy]  # new and changed points, each at its next version
    warnings: dict[str, str]  # by point


def revise(section: DecisionsSection, stored: Mapping[str, Policy], shadowed: Container[str] = ()) -> Changes:
    """`stored` has each point's latest version, and `shadowed` the points of which any version was in shadow."""
    changes = Changes({}, {})
    for name, policy in section.policies().items():
        former = stored.get(name)
        if former and _content(former) == _content(policy):
            continue
        changes.changed[name] = policy.model_copy(update={"version": former.version + 1 if former else 1})
        if policy.mode == Mode.ENFORCE and name not in shadowed and (former is None or former.mode == Mode.OFF):
            changes.warnings[name] = (
                f"Decision point {name!r} goes to enforce without having been in shadow. "
                "In shadow, `runlane decisions report` shows what it would block."
            )
    return changes


def _content(policy: Policy) -> str:
    """As JSON, where true is not 1 and the order of keys does not count."""
    return json.dumps(policy.model_dump(mode="json", exclude={"version"}), sort_keys=True)
