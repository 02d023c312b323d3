"""What stands between a model's wish to call a tool and the call: the action guard, a person, and the budget."""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, ExternalToolset, FunctionToolset, WrapperToolset
from pydantic_core import to_jsonable_python

from runlane.agents import paging, progress, repeats
from runlane.agents.interface import ToolCall
from runlane.agents.receipts import Status, identity_of
from runlane.agents.scope import Scope
from runlane.agents.tool_rules import ToolRules, is_from_a_server
from runlane.decisions import seam_checks
from runlane.schemas import values
from runlane.schemas.errors import InvalidInput, Permanent
from runlane.schemas.values import printable
from runlane.workers import extension, waits

HOUSEKEEPING = (progress.TOOLSET, paging.TOOLSET, repeats.TOOLSET)
"""The toolsets whose calls reach nothing outside the run. They are not stored or charged, and get no receipts."""


class ToolGuard:
    note_action: Callable[[str, ToolCallPart, bool], Awaitable[None]] | None = None
    """Is told of each call that may change something, before it is made: its step, and whether it is an effect."""

    def __init__(self, scope: Scope, agent: Agent[Any, Any], user: str | None, rules: ToolRules) -> None:
        self._scope = scope
        self._toolsets = _toolsets_of(agent)
        self._context: Any = scope.ctx  # the app's own kind of context, which this layer cannot import
        self._user = user
        self.rules = rules
        self.repeats = repeats.Repeats()
        self.insisted: set[tuple[int, str]] = set()
        """The round and id of each call for which the tool itself has asked for approval."""
        self._asked = [name for kind, name, _ in scope.journal.entries if kind == "approval"]
        self._got_to: defaultdict[tuple[str, str], deque[list[Status]]] = defaultdict(deque)

    def begin_round(self, calls: Sequence[ToolCallPart]) -> None:
        self._got_to.clear()
        self.repeats.begin_round(calls)

    def status_unless_it_returned(self, call: ToolCallPart) -> Status:
        """By how far the call got. Ask once for each call, since two may agree in id and identity."""
        got_to = self._got_to[call.tool_call_id, identity_of(call)]
        return got_to.popleft()[-1] if got_to else "not_run"

    def check_names(self, offered: set[str]) -> None:
        functions = {name for it in self._toolsets if isinstance(it, FunctionToolset) for name in it.tools}
        self.rules.check_names(offered | functions, {it.id for it in self._toolsets if it.id})

    async def admit(self, step: int, call: ToolCallPart, tool: ToolDefinition, arguments: dict[str, Any]) -> ToolCall:
        """May raise `ToolFailed`. Servers use call ids again, so a step's name also holds its round and identity."""
        scope, identity = self._scope, identity_of(call)
        label = f"{call.tool_name} {call.tool_call_id} {waits.digest_of([step, identity])[:10]}"
        name = scope.name(label)
        if tool.toolset_id in HOUSEKEEPING:
            return ToolCall(self._context, self._user, name, is_effect=False)
        permission = scope.name(f"allow {label}")
        is_resumed, got_to = (step, call.tool_call_id) in self.insisted, list[Status](["not_run"])
        if is_resumed:
            self._got_to.pop((call.tool_call_id, identity), None)
        self._got_to[call.tool_call_id, identity].append(got_to)
        # What a person was asked still binds if the agent has been declared otherwise since.
        was_asked = any(f"{permission}#" in asked for asked in self._asked)
        was_guarded, was_made = was_asked or scope.is_stored("step", permission), scope.is_stored("step", name)
        insist, kind = was_asked or is_resumed or self.rules.asks(tool), self.rules.kind_of(tool)
        if (is_effect := kind == "effects") and tool.durable is False:
            raise Permanent(f"The tool {tool.name!r} has durable=False, so it must be read_only or idempotent.")
        objection = _misfit(arguments, tool.parameters_json_schema) if is_from_a_server(tool) else None
        if not objection and (is_effect or insist):
            objection = self.repeats.objection(call, _in_full(arguments), is_effect=is_effect, is_resumed=is_resumed)
        event = {"type": "tool_call", "tool": tool.name, "call_id": printable(call.tool_call_id, 200)}
        await scope.emit(f"call {label}", event)
        if objection and not (was_guarded or was_made):
            raise ToolFailed(objection)
        if was_guarded or ((insist or kind != "read_only") and not was_made):
            refusal = await scope.once.step(permission, self._refusal, tool.name, _in_full(arguments), insist)
            if refusal:
                got_to.append("denied")
                raise ToolFailed(refusal)
        await scope.ctx.spend(tool_calls=1, name=name)
        if self.note_action and kind != "read_only":
            await self.note_action(name, call, is_effect)
        got_to.append("failed")
        return ToolCall(self._context, self._user, name, is_effect)

    async def _refusal(self, tool: str, arguments: dict[str, Any], insist: bool) -> str | None:
        whom = self.rules.whom_to_ask(tool, self._user, self._scope.ctx.created_by)
        verdict = await extension.perform(
            self._scope.ctx, "guard", tool, seam_checks.before_tool, tool, arguments, insist, whom, recorded=False
        )
        if verdict is None or verdict.approved:
            return None
        note = f" Their note: {verdict.note}" if verdict.note else " Nobody answered in time." * verdict.expired
        return f"This call was not approved, and so was not made. Do not try to get round that.{note}"


def _in_full(arguments: dict[str, Any]) -> Any:
    """Nobody can judge what cannot be shown to them, so such a call fails."""
    try:
        shown = to_jsonable_python(arguments, bytes_mode="base64")
        values.encode(shown, "arguments")
    except ValueError as error:
        raise ToolFailed(f"The call was not made: {error}") from None
    return shown


def _misfit(arguments: dict[str, Any], schema: dict[str, Any]) -> str | None:
    """pydantic-ai does not validate an MCP tool's arguments. No pattern or reference of a server's is followed here."""
    from jsonschema import Draft202012Validator

    with suppress(Exception):  # a schema that is itself faulty says nothing
        fields = {name: _only(it, "type", "enum") for name, it in schema.get("properties", {}).items()}
        is_open = schema.get("additionalProperties") is not False or "patternProperties" in schema
        plain = _only(schema, "required") | {"additionalProperties": is_open, "properties": fields}
        for error in Draft202012Validator(plain).iter_errors(arguments):
            return f"This call was not made. Correct {next(iter(error.path), 'its arguments')}: {error.message:.500}"
    return None


def _only(schema: dict[str, Any], *keywords: str) -> dict[str, Any]:
    return {keyword: schema[keyword] for keyword in keywords if keyword in schema}


def _toolsets_of(agent: Agent[Any, Any]) -> list[AbstractToolset[Any]]:
    """A toolset whose calls cannot be steps is refused, since each replay would repeat them."""
    leaves: list[AbstractToolset[Any]] = []
    for toolset in agent.toolsets:
        toolset.apply(leaves.append)
    for leaf in leaves:
        is_mcp = any(kind.__name__ == "MCPToolset" for kind in type(leaf).__mro__)  # its module is slow to import
        if is_mcp and vars(leaf)["tool_error_behavior"] == "retry":  # as which an error looks like a lost connection
            vars(leaf)["tool_error_behavior"] = "failed"
        if not (is_mcp or isinstance(leaf, (FunctionToolset, DynamicToolset, ExternalToolset, WrapperToolset))):
            raise InvalidInput(
                f"The calls of {type(leaf).__name__} cannot be made durable as it stands. "
                "Pass it as DynamicToolset(lambda ctx: toolset, id=...)."
            )
    return leaves
