"""Which tools are safe to repeat, and which ask a person. A tool of which nothing is known is an effect."""

from collections.abc import Collection, Iterable
from typing import Literal

from pydantic_ai import ToolAnnotations
from pydantic_ai.tools import ToolDefinition

from runlane.agents.specs import Approvals, ToolApproval
from runlane.decisions.durable import Asked
from runlane.schemas import checks
from runlane.schemas.errors import InvalidInput, suggestion

Kind = Literal["read_only", "idempotent", "effects"]

_KINDS: tuple[Kind, ...] = ("effects", "idempotent", "read_only")
_CONTRADICTIONS = (_KINDS, ("approve", "unattended"))
_PYDANTIC_AIS_OWN = ("tool-search", "capability-load")


class ToolRules:
    def __init__(self, trusted: Iterable[str], approve: object, **lists: Iterable[str]) -> None:
        """`trusted` names MCP servers. `lists` are the options of `run_agent` that name tools."""
        self._approvals = Approvals.parse({"approve": approve}).approve
        lists["approve"] = list(self._approvals)
        self._trusted = set(checks.names(trusted, "trusted"))
        self._lists = {option: set(checks.names(tools, option)) for option, tools in lists.items()}
        for options in _CONTRADICTIONS:
            for name in sorted(set[str]().union(*(self._lists[option] for option in options))):
                if len(under := [option for option in options if name in self._lists[option]]) > 1:
                    raise InvalidInput(f"The tool {name!r} is under both {under[0]} and {under[1]}. Choose one.")

    def check_names(self, tools: Collection[str], toolsets: Collection[str]) -> None:
        """A misspelt name would leave a tool unprotected."""
        for option, names in {**self._lists, "trusted": self._trusted}.items():
            known, what = (toolsets, "toolset") if option == "trusted" else (tools, "tool")
            for name in sorted(names.difference(known)):
                advice = suggestion(name, known)
                raise InvalidInput(f"{option} names {name!r}, which is no {what} of this agent.{advice}")

    def kind_of(self, tool: ToolDefinition) -> Kind:
        """What the user has listed comes first, and then the tool's annotations if they can be believed."""
        if listed := next((kind for kind in _KINDS if tool.name in self._lists[kind]), None):
            return listed
        if is_from_a_server(tool):
            if tool.toolset_id not in self._trusted:
                return "effects"
        elif tool.tool_kind in _PYDANTIC_AIS_OWN or (tool.toolset_id or "").startswith("runlane-"):
            return "read_only"  # they change nothing outside the task
        hints = tool.annotations or ToolAnnotations()
        return "read_only" if hints.read_only else "idempotent" if hints.idempotent else "effects"

    def asks(self, tool: ToolDefinition) -> bool:
        """Any server is believed when it says that a tool is destructive, since that only adds care."""
        is_destructive = bool(tool.annotations and tool.annotations.destructive)
        return tool.name in self._lists["approve"] or (is_destructive and tool.name not in self._lists["unattended"])

    def whom_to_ask(self, tool: str, user: str | None, creator: str | None) -> Asked:
        rule = self._approvals.get(tool) or ToolApproval()
        people = [*(rule.approvers or ()), *([user] if rule.user and user else [])]
        expires = rule.expires.total_seconds() if rule.expires else None
        return Asked(people or None, rule.quorum, rule.user and user is not None and user == creator, expires)


def is_from_a_server(tool: ToolDefinition) -> bool:
    return "annotations" in (tool.metadata or {})  # pydantic-ai gives every MCP tool this key
