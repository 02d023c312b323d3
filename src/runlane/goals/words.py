"""Phrases that the command line and the console share."""

from runlane.goals.models import PlanNode


def notes_on(node: PlanNode) -> list[str]:
    notes = [f"needs {node.need}"] if node.steps else [f"as {node.task}"] if node.task != node.name else []
    if node.after:
        notes.append(f"after {', '.join(node.after)}")
    return notes
