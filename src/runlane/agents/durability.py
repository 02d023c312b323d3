"""runlane as a durable-execution engine for pydantic-ai: its units are steps, keyed by call id and never by order."""

import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, ClassVar

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    JournalCallableOperationBackend,
    ModelRequestId,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
    ToolsetGetInstructionsId,
    ToolsetGetToolsId,
)
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import DeferredToolRequests, DeferredToolResults, ToolDefinition
from pydantic_ai.toolsets import FunctionToolset

from runlane.agents.interface import current_call, tool_call
from runlane.agents.models import ROUTED
from runlane.agents.points import WITHHELD, Points
from runlane.agents.receipts import identity_of
from runlane.agents.scope import ONCE, Scope
from runlane.agents.tool_guard import ToolGuard
from runlane.decisions.seam_checks import SeamChecks
from runlane.goals.effects import name_tool
from runlane.routing.failures import causes
from runlane.schemas.errors import BudgetExceeded, NotPerformed, Permanent, Unavailable
from runlane.schemas.options import CallOptions
from runlane.schemas.values import storable
from runlane.workers import extension, steps
from runlane.workers.replay.operations import Operation, enclosing

Body = Callable[[], Awaitable[Any]]

_WRAPPED = "pydantic_ai"
_UNCHANGED = "as before"
_TIMED_OUT = "Timed out after"

_asked: ContextVar[ToolCallPart] = ContextVar("runlane_asked_call")


class Durability(BaseDurabilityCapability[Any]):
    engine_spec: ClassVar = DurabilityEngineSpec(
        engine_name="runlane", durable_unit_noun="step", durable_container_noun="task", codec=JSON_CODEC
    )

    def __init__(self, scope: Scope, guard: ToolGuard, points: Points, name: str) -> None:
        super().__init__(name=name)
        self._scope = scope
        self._guard = guard
        self._points = points
        self._listings: dict[str, object] = {}

    @property
    def in_durable_context(self) -> bool:
        return True

    def get_durable_operation_backend(self) -> "_Backend":
        return _Backend(self._scope, self._points, self._listings, self.name, self.default_model_id)

    async def durable_sleep(self, seconds: float) -> None:
        await self._scope.ctx.sleep(max(seconds, 0), name=self._scope.name("sleep"))

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """A tool that asks for approval by pydantic-ai's own means is sent on to the guard, which asks a person."""
        ids = [call.tool_call_id for call in requests.approvals]
        self._guard.insisted.update((ctx.run_step, id) for id in ids)
        return DeferredToolResults(approvals=dict.fromkeys(ids, True)) if ids else None

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        """This is the innermost hook, so `args` are those that the tool will get."""
        token = tool_call.set(await self._guard.admit(ctx.run_step, call, tool_def, args))
        asked = _asked.set(call)
        try:
            return await super().wrap_tool_execute(ctx, call=call, tool_def=tool_def, args=args, handler=handler)
        finally:
            _asked.reset(asked)
            tool_call.reset(token)


class _Backend(JournalCallableOperationBackend[None]):
    def __init__(
        self, scope: Scope, points: Points, listings: dict[str, object], agent: str, model_id: str | None
    ) -> None:
        config = RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None)
        super().__init__(agent_name=agent, default_model_id=model_id, config=config)
        self._scope = scope
        self._points = points
        self._listings = listings
        self._agent = agent

    async def execute(
        self, *, operation_id: DurableOperationId, name: str, body: Body, cache_key: tuple[object, ...], config: None
    ) -> object:
        if isinstance(operation_id, ModelRequestId) and operation_id.model_name == ROUTED:
            return await body()  # `ctx.route` is its step
        if isinstance(operation_id, ToolsetCallToolId):
            return await _call_tool(self._scope, self._points, operation_id.toolset_kind, body, cache_key)
        label = name.removeprefix(f"{self._agent}__")
        if isinstance(operation_id, (ToolsetGetToolsId, ToolsetGetInstructionsId)):
            listed = await self._listing(label, body)
            if isinstance(operation_id, ToolsetGetToolsId):
                _name_their_toolset(listed, operation_id)
            return listed
        run = next((part for part in cache_key if isinstance(part, RunContext)), None)
        if run and run.tool_call_id:
            label += f" {run.run_step} {run.tool_call_id}"
        return await self._scope.retried.step(self._scope.name(label), _awaited, body)

    async def _listing(self, label: str, body: Body) -> Any:
        """A server's tools are listed before every model call, and are stored only when they have changed."""

        async def changes() -> Any:
            listed = await body()
            return _UNCHANGED if [listed] == self._listings.get(label) else [listed]

        if (stored := await self._scope.retried.step(self._scope.name(label), changes)) != _UNCHANGED:
            self._listings[label] = stored
        return json.loads(json.dumps(self._listings[label]))[0]  # a copy, since decoding may keep parts of it


def _name_their_toolset(listed: dict[str, Any], source: ToolsetGetToolsId) -> None:
    """Trust goes by this id, which pydantic-ai leaves out under a wrapper that renames tools."""
    is_dynamic = source.toolset_kind == "dynamic"
    for tool in [it["tool_def"] for it in listed["tools"].values()] if is_dynamic else listed.values():
        tool["toolset_id"] = source.toolset_id


async def _awaited(body: Body) -> Any:
    return storable(await body())


async def _call_tool(scope: Scope, points: Points, kind: str, body: Body, cache_key: tuple[Any, ...]) -> object:
    call = current_call()
    name, arguments, _, tool = cache_key

    async def perform(**_: object) -> Any:
        operation = enclosing()
        assert operation
        payload = await _screened(points, operation, name, body) if points.screens else storable(await body())
        if call.is_effect and _leaves_doubt(kind, payload):
            raise Unavailable(f"The tool {name!r} gave no result: {payload.get('message') or payload['kind']}")
        if call.is_effect and "result" not in payload:
            operation.call["declined"] = True
        return _as_stored(payload)

    def restored(stored: Any) -> Any:
        if (payload := dict(as_payload(stored))).pop("screened", False):
            points.screened.add(((asked := _asked.get()).tool_call_id, identity_of(asked)))
        return payload

    if not call.is_effect or scope.has_waited(call.step):
        return restored(await call.context.options(retry=ONCE, identity=()).step(call.step, perform))
    toolset = getattr(tool, "toolset", None)
    declared = toolset.tools.get(name) if isinstance(toolset, FunctionToolset) else None
    name_tool(perform, name)
    work = partial(steps.reconciled_like(declared and declared.function, perform), **arguments)
    # The tool guard has consulted the seams already.
    return restored(await extension.effect(call.context, call.step, work, CallOptions(ONCE), without=SeamChecks))


async def _screened(points: Points, step: Operation, tool: str, body: Body) -> dict[str, Any]:
    try:
        payload: dict[str, Any] = storable(await body())
    except Exception as error:
        if isinstance(error, BudgetExceeded) or await points.is_clean(step, tool, list(map(str, causes(error)))):
            raise
        kind = next((it for it in (NotPerformed, Permanent) if isinstance(error, it)), RuntimeError)
    else:
        if "result" in payload:
            is_clean = await points.is_clean(step, tool, payload["result"])
            return (payload if is_clean else {"kind": "tool_return", "result": WITHHELD}) | {"screened": True}
        if "message" in payload and not await points.is_clean(step, tool, payload["message"]):
            payload["message"] = _TIMED_OUT if payload["message"].startswith(_TIMED_OUT) else WITHHELD
        return payload
    raise kind(WITHHELD)  # with no context, which would hold the first error


def _leaves_doubt(kind: str, payload: dict[str, Any]) -> bool:
    """pydantic-ai turns timeouts, broken connections and stray validation errors into advice to call again."""
    if payload["kind"] == "model_retry":
        return kind != "function" or payload["message"].startswith(_TIMED_OUT)
    return payload["kind"] in ("validation_error", "run_cancelled")


def _as_stored(payload: dict[str, Any]) -> Any:
    """A plain result is stored as it is, so that a reviewer's or a reconcile check's result can stand in for it."""
    result, rest = payload.get("result"), (value for key, value in payload.items() if key not in ("kind", "result"))
    is_plain = payload["kind"] == "tool_return" and not any(rest) and not _is_wrapped(result)
    return result if is_plain else {_WRAPPED: payload}


def as_payload(stored: Any) -> Any:
    return stored[_WRAPPED] if _is_wrapped(stored) else {"kind": "tool_return", "result": stored}


def _is_wrapped(value: object) -> bool:
    return isinstance(value, dict) and _WRAPPED in value
