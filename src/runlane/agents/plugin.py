"""In a worker: the declared agents, and the task that gives a plan's step to one."""

from runlane.agents.declared import DeclaredAgents
from runlane.agents.delegation.assign import assign
from runlane.workers.handler import Handler
from runlane.workers.plugins import Plugin


def plugin() -> Plugin:
    return Plugin(handlers=[Handler(assign, "runlane.assign")], declared=DeclaredAgents().handlers)
