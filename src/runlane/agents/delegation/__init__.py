"""Hands a self-contained subtask to a coding agent, over the Agent Client Protocol. This is no sandbox."""

from runlane.agents.delegation.agent import CodingAgent
from runlane.agents.delegation.task import coding_task

__all__ = ["CodingAgent", "coding_task"]
