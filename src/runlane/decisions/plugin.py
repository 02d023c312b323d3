"""In a worker: the process's decider, and the seams."""

from runlane.decisions.seam_checks import SeamChecks
from runlane.decisions.service import Decisions
from runlane.workers.plugins import Plugin


def plugin() -> Plugin:
    return Plugin(middleware=[SeamChecks()], service=Decisions)
