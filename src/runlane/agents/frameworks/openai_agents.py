"""The OpenAI Agents SDK. Each attempt runs the agent from its start, on copies of its parts whose calls are stored.

The copies are made in the SDK's default runner, so the agents that tools and guardrails run get them too.
"""

import asyncio
import copy
import inspect
import json
import operator
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar, Token
from dataclasses import dataclass, field, replace
from functools import partial, update_wrapper
from typing import Any, TypeVar

import agents
from agents import Agent, FunctionTool, Handoff, Model, ModelResponse, RunConfig, Runner, RunResult, Usage
from agents import tool as tools
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.tool_context import ToolContext
from openai.types.responses import ResponseCompletedEvent
from pydantic import TypeAdapter

from runlane.agents import unrouted
from runlane.agents.frameworks.common import Ask, Call, as_tool, new_id, refusal_of, safe_tools, serving, shown
from runlane.agents.interface import ToolCall
from runlane.routing import charges
from runlane.routing.conversation import size
from runlane.routing.demand import Size
from runlane.schemas.errors import InvalidInput, NotPerformed, Permanent, RunlaneError
from runlane.schemas.values import MAX_BYTES, packing, printable, storable
from runlane.workers import extension
from runlane.workers.context import Context

T = TypeVar("T")

_USAGE = TypeAdapter(Usage)
_ON_THIS_MACHINE = (agents.ApplyPatchTool, agents.ComputerTool, agents.CustomTool, agents.LocalShellTool)
_WHOLE = "(with context)"


@dataclass
class _Run:
    """One call of `Runner.run`, or else the call of `run_openai_agent` that is around them all."""

    ctx: Context
    safe: set[str]
    loop: asyncio.AbstractEventLoop
    outer: "_Run | None" = None
    given: object = None
    copies: dict[int, tuple[Agent[Any], Agent[Any]]] = field(default_factory=dict)
    id: str | None = None
    begun: asyncio.Lock = field(default_factory=asyncio.Lock)
    calls: Counter[str] = field(default_factory=Counter)

    async def named(self) -> str:
        """Runs are told apart by what they are given, so that none replays the calls of another."""
        async with self.begun:
            if self.id is None:
                within = self.outer and await self.outer.named()
                self.id = await self.ctx.options(identity=[within, self.given]).step("agent", new_id)
        return self.id

    async def next_place(self, kind: str) -> str:
        """A call is known by its number, since instructions may hold the time of day."""
        number = self.calls[kind] = self.calls[kind] + 1
        return f"{await self.named()} {number}"

    async def place_of(self, call_id: str) -> str:
        """Tools race, so they go by their ids."""
        return f"{await self.named()} {self.calls['model']} {printable(call_id, 100)}"


_run: ContextVar[_Run | None] = ContextVar("runlane_openai_agents_run", default=None)


async def run_openai_agent(
    ctx: Context,
    agent: Agent[Any],
    input: str | list[Any],
    *,
    read_only: Iterable[str] = (),
    idempotent: Iterable[str] = (),
    ask: Ask | None = None,
    **options: Any,
) -> RunResult:
    """As `Runner.run`, which gets `options`. Each model call is a step, and each tool an effect unless it is listed."""
    if not isinstance(runner := get_default_agent_runner(), _Runner):
        set_default_agent_runner(_Runner(runner))
    token = _run.set(
        _Run(ctx, safe_tools(read_only, idempotent), asyncio.get_running_loop(), given=[agent.name, input])
    )
    try:
        result = await Runner.run(agent, input, **options)
        while result.interruptions:
            state = result.to_state()
            await asyncio.gather(*(_answer(ask or ctx.approval, state, item) for item in result.interruptions))
            result = await Runner.run(agent, state, **{key: it for key, it in options.items() if key != "context"})
        return result
    finally:
        _run.reset(token)


async def _answer(ask: Ask, state: agents.RunState[Any], item: agents.ToolApprovalItem) -> None:
    if refusal := await refusal_of(ask, item.name or "tool", item.arguments):
        state.reject(item, rejection_message=refusal)
    else:
        state.approve(item)


class _Runner(AgentRunner):
    """Outside `run_openai_agent`, it only passes calls on. So it does in a plain tool, whose result is stored whole."""

    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if (outer := _run.get()) is None or outer.loop is not asyncio.get_running_loop():
            return await self._inner.run(starting_agent, input, **options)
        config, token = _config(options.get("run_config")), _enter(outer, starting_agent, input, options)
        try:
            await _current().named()
            return await self._inner.run(_agent(starting_agent), input, **_options(options, config))
        except agents.UserError as error:
            if not isinstance(ours := error.__cause__, RunlaneError):
                raise
        finally:
            _run.reset(token)
            if options.get("run_config") is None:
                await config.model_provider.aclose()
        raise ours  # the SDK wraps whatever a tool's call raises, which would hide that no retry can help

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> agents.RunResultStreaming:
        if (outer := _run.get()) is None or outer.loop is not asyncio.get_running_loop():
            return self._inner.run_streamed(starting_agent, input, **options)
        config, token = _config(options.get("run_config")), _enter(outer, starting_agent, input, options)
        try:
            return self._inner.run_streamed(_agent(starting_agent), input, **_options(options, config))
        finally:
            _run.reset(token)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        return self._inner.run_sync(starting_agent, input, **options)


def _enter(outer: _Run, agent: Agent[Any], input: object, options: dict[str, Any]) -> Token[_Run | None]:
    call_id = getattr(options.get("context"), "tool_call_id", None)  # of an agent that is a tool
    given = storable([agent.name, call_id, None if isinstance(input, agents.RunState) else input])
    return _run.set(_Run(outer.ctx, outer.safe, outer.loop, outer, given, outer.copies))


def _current() -> _Run:
    run = _run.get()
    assert run
    return run


def _wrapped(original: T, **wrappers: Callable[..., Any]) -> T:
    """A copy whose methods of those names call the wrappers, with the original's methods as their first arguments."""
    name, wrapper = next(iter(wrappers.items()))
    if getattr(getattr(original, name), "func", None) is wrapper:  # a nested run has inherited it
        return original
    twin = object.__new__(type(original))  # `copy` recurses for ever on an EncryptedSession
    vars(twin).update(vars(original))
    for name, wrapper in wrappers.items():
        if method := getattr(original, name, None):
            setattr(twin, name, update_wrapper(partial(wrapper, method), method))  # the SDK reads signatures
    return twin


def _config(given: RunConfig | dict[str, Any] | None) -> RunConfig:
    config = given if isinstance(given, RunConfig) else RunConfig(**given or {})
    if config.sandbox:
        raise InvalidInput("An agent with a sandbox cannot be replayed, so it cannot run in run_openai_agent.")
    provider = _wrapped(config.model_provider, get_model=_provided)
    return replace(config, model=_model(config.model), model_provider=provider)


def _options(options: dict[str, Any], config: RunConfig) -> dict[str, Any]:
    if (session := options.get("session")) is not None:
        if getattr(session, "db_path", None) == ":memory:":
            raise InvalidInput("A session in memory would be empty after a replay. Give it a file or a database.")
        writers = dict.fromkeys(("add_items", "pop_item", "clear_session"), _session_effect)
        session = _wrapped(session, get_items=_session_step, run_compaction=_session_step, **writers)
    return options | {"run_config": config, "session": session}


async def _session_step(method: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any) -> T:
    run, name = _current(), f"session {method.__name__}"
    return await run.ctx.options(identity=await run.next_place(name)).step(name, method, *args, **kwargs)


async def _session_effect(method: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any) -> T:
    run, name = _current(), f"session {method.__name__}"
    return await run.ctx.options(identity=await run.next_place(name)).effect(name, method, *args, **kwargs)


def _agent(agent: Agent[Any]) -> Agent[Any]:
    copies = _current().copies
    if id(agent) not in copies:
        twin = _wrapped(agent, get_all_tools=_tools)
        copies[id(agent)] = copies[id(twin)] = agent, twin
        twin.model = _model(agent.model)
        twin.handoffs = [
            _wrapped(it, on_invoke_handoff=_handed_off) if isinstance(it, Handoff) else _agent(it)
            for it in agent.handoffs
        ]
    return copies[id(agent)][1]


async def _handed_off(hand_off: Callable[..., Awaitable[Agent[Any]]], *args: Any) -> Agent[Any]:
    return _agent(await hand_off(*args))


def _provided(get_model: Callable[[str | None], Model], name: str | None) -> Model:
    return _model(get_model(name))


def _model(model: T) -> T:
    return _wrapped(model, get_response=_respond, stream_response=_stream) if isinstance(model, Model) else model


async def _respond(respond: Callable[..., Awaitable[ModelResponse]], *args: Any, **kwargs: Any) -> ModelResponse:
    async def call(*args: Any, **kwargs: Any) -> dict[str, Any]:
        reply = await respond(*args, **kwargs)
        more = {name: getattr(reply, name) for name in ("response_id", "request_id", "raw_usage", "end_turn")}
        return more | {"output": list(map(_dumped, reply.output)), "usage": _USAGE.dump_python(reply.usage)}

    stored = await _model_call(respond, call, args, kwargs)
    output, usage = stored.pop("output"), _USAGE.validate_python(stored.pop("usage", {}))
    reply = ModelResponse([], usage, stored.pop("response_id", None), **stored)
    reply.output = _completed({"output": output}).response.output
    return reply


async def _stream(stream: Callable[..., AsyncIterator[Any]], *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    """Gives only the last event, which holds the whole response."""

    async def call(*args: Any, **kwargs: Any) -> dict[str, Any]:
        last = [event async for event in stream(*args, **kwargs)][-1]
        if last.type != "response.completed":
            raise agents.ModelBehaviorError(f"The model's stream ended with {last.type}.")
        return _dumped(last.response)

    yield _completed(await _model_call(stream, call, args, kwargs))


async def _model_call(
    method: Any, call: Callable[..., Awaitable[Any]], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The provider calls a hosted MCP server's tools within the model call, which is then an effect."""

    async def admit() -> None:
        await unrouted.admit(run.ctx, callee)
        async with charges.open_call(run.ctx, unrouted.demand_of(request(), None, callee)):
            pass

    def request() -> Size:
        schemas = [[it.description, it.params_json_schema] for it in offered if isinstance(it, FunctionTool)]
        return Size(size([given, schemas]), own.max_tokens)

    def send(max_tokens: int | None) -> Awaitable[Any]:
        settings = replace(own, max_tokens=max_tokens) if max_tokens else own
        named = {name: settings if it is own else it for name, it in kwargs.items()}
        return call(*(settings if it is own else it for it in args), **named)

    async def model() -> Any:
        read = partial(_reply, callee)
        return storable(await unrouted.answer(run.ctx, callee, request(), send, read, may_repeat=not is_effect))

    run, callee = _current(), unrouted.Unrouted(str(getattr(method.__self__, "model", "its model")))
    given = [*args, *kwargs.values()]
    own = next((it for it in given if isinstance(it, agents.ModelSettings)), None) or agents.ModelSettings()
    offered = [it for part in given if isinstance(part, list) for it in part]
    is_effect = {it.tool_config["server_label"] for it in offered if isinstance(it, agents.HostedMCPTool)} - run.safe
    ctx = run.ctx.options(identity=await run.next_place("model"))
    if is_effect:  # within which a refusal would leave it in doubt
        await ctx.step("budget", admit)
    stored: Any = await (ctx.effect if is_effect else ctx.step)("model", model)
    if not (isinstance(stored, dict) and "output" in stored):  # a reviewer has said what happened
        said = [{"type": "output_text", "text": str(stored), "annotations": []}]
        return {"output": [{"type": "message", "role": "assistant", "content": said}]}
    return stored


def _reply(callee: unrouted.Unrouted, response: dict[str, Any]) -> unrouted.Reply:
    usage = response.get("usage") or {}
    told = {kind: usage.get(f"{kind}_tokens") or 0 for kind in ("input", "output")}
    told["cache_read"] = (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0
    return unrouted.Reply(callee, told, response["output"])


def _dumped(item: Any) -> dict[str, Any]:
    return dict(item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False))


def _completed(response: dict[str, Any]) -> ResponseCompletedEvent:
    """Built without validation, as the OpenAI client builds what servers send."""
    fields: dict[str, Any] = {"type": "response.completed", "sequence_number": 0, "response": response}
    return ResponseCompletedEvent.construct(**fields)


async def _tools(get_all_tools: Callable[..., Awaitable[list[agents.Tool]]], *args: Any) -> list[agents.Tool]:
    return [_tool(tool) for tool in await get_all_tools(*args)]


def _tool(tool: agents.Tool) -> agents.Tool:
    if isinstance(tool, _ON_THIS_MACHINE) or (isinstance(tool, agents.ShellTool) and tool.executor):
        raise InvalidInput(f"A replay would run this {type(tool).__name__} again. Offer it as a function tool.")
    if not isinstance(tool, FunctionTool):
        return tool  # the provider runs it, within the model call
    twin = copy.copy(tool)
    origin = tools.get_function_tool_origin(tool)
    if not (origin and origin.type is tools.ToolOriginType.AGENT_AS_TOOL):  # whose own calls are stored
        twin.on_invoke_tool, twin.timeout_seconds = partial(_call_tool, tool), None
    if callable(tool.needs_approval):
        twin.needs_approval = partial(_needs_approval, tool)
    twin.tool_input_guardrails = [_wrapped(it, run=_guard) for it in tool.tool_input_guardrails or ()]
    return twin


async def _needs_approval(tool: Any, context: object, arguments: dict[str, Any], call_id: str) -> bool:
    """What decides whether a tool runs is stored, or a replay might make a call that was refused."""

    async def decide() -> bool:
        # The SDK always asks if parsing would change the arguments that the policy sees, but not through a wrapper.
        with suppress(AttributeError, agents.ModelBehaviorError):
            if not tool.on_invoke_tool.prepare_arguments(json.dumps(arguments), tool.name).unchanged:
                return True
        answer = tool.needs_approval(context, arguments, call_id)
        return bool(await answer if inspect.isawaitable(answer) else answer)

    run = _current()
    ctx = run.ctx.options(identity=[await run.place_of(call_id), tool.name, shown(arguments)])
    return await ctx.step("needs approval", decide)


async def _guard(guard: Callable[..., Awaitable[Any]], data: agents.ToolInputGuardrailData) -> Any:
    async def decide() -> tuple[Any, Any]:
        verdict = await guard(data)
        return _as_stored(verdict.output_info), verdict.behavior

    run, call = _current(), data.context
    ctx = run.ctx.options(identity=[await run.place_of(call.tool_call_id), call.tool_name, shown(call.tool_arguments)])
    return agents.ToolGuardrailFunctionOutput(
        *await _with_context(call.context, partial(ctx.step, "guardrail"), decide)
    )


async def _call_tool(tool: FunctionTool, context: ToolContext[Any], arguments: str) -> Any:
    run = _current()
    is_effect = tool.name not in run.safe

    async def call() -> Any:
        invoke = _invoke_strictly if is_effect else tools.invoke_function_tool
        with serving(ToolCall, run.ctx, tool.name, is_effect):
            return _as_stored(await invoke(function_tool=tool, context=context, arguments=arguments))

    def store(work: Call) -> Awaitable[Any]:
        ctx = run.ctx.options(identity={"(call)": place, **shown(arguments)})
        return (ctx.effect if is_effect else ctx.step)(tool.name, as_tool(tool.name, work, arguments))

    await run.ctx.spend(tool_calls=1, name=(place := await run.place_of(context.tool_call_id)))
    return await _with_context(context.context, store, call)


async def _with_context(context: object, store: Callable[[Call], Awaitable[Any]], call: Call) -> Any:
    """Tools keep state in the run's context, and a replay must find it there."""
    has_run = False

    async def work() -> Any:
        nonlocal has_run
        has_run, (values, others) = True, _snapshot(context)
        output, fields, (new_values, new_others) = await call(), _fields(context), _snapshot(context)
        changed = {name: fields[name] for name, packed in new_values.items() if packed != values.get(name)}
        removed = [name for name in values | others if name not in fields]
        lost = [name for name, digest in new_others.items() if digest and digest != others.get(name)]
        # A plain result is stored as it is, so that a reviewer's can stand in for it.
        return {_WHOLE: (output, changed, removed, lost)} if changed or removed or lost or _is_whole(output) else output

    if not _is_whole(stored := await store(work)):
        return stored
    output, changed, removed, lost = stored[_WHOLE]
    if not has_run:
        digests = _snapshot(context)[1] if lost else {}
        for name in (it for it in lost if digests.get(it, True)):
            raise Permanent(
                f"A tool changed {name!r} in the run's context, and a replay cannot restore that. Keep data in "
                "dataclasses or models, and make a service at the top of its module."
            )
        put: Any = operator.setitem if isinstance(context, dict) else object.__setattr__
        for name, value in changed.items():
            put(context, name, value)
        for name in removed:
            _fields(context).pop(name, None)
    return output


def _is_whole(stored: object) -> bool:
    return isinstance(stored, dict) and _WHOLE in stored


def _as_stored(output: object) -> Any:
    """What is no value becomes text, which is what the model gets."""
    output = storable(output)
    return output if _packed(output) else storable(str(output))


async def _invoke_strictly(*, function_tool: FunctionTool, context: ToolContext[Any], arguments: str) -> Any:
    """The SDK tells the model of any error, and the model calls again. An effect's error must go to a person."""
    strict = tools.set_function_tool_failure_error_function(copy.copy(function_tool), None)
    strict.timeout_behavior = "raise_exception"
    try:
        return await tools.invoke_function_tool(function_tool=strict, context=context, arguments=arguments)
    except NotPerformed as error:
        return f"The call was not made: {error}"
    except agents.ModelBehaviorError as error:
        if not str(error).startswith(f"Invalid JSON input for tool {function_tool.name}"):
            raise
        return "The call was not made, since its arguments do not fit the tool."


def _fields(context: object) -> dict[str, Any]:
    slots = {name: getattr(context, name, None) for name in getattr(context, "__slots__", ())}
    return context if isinstance(context, dict) else getattr(context, "__dict__", slots)


def _snapshot(context: object) -> tuple[dict[str, object], dict[str, str | None]]:
    """The fields that are values, packed, and the digests of the others."""
    fields = _fields(context)
    values = {name: packed for name, value in fields.items() if (packed := _packed(value))}
    return values, {name: _digest(value) for name, value in fields.items() if name not in values}


def _digest(value: object) -> str | None:
    """None for what a replay need not restore: a client, or an object that outlives the attempt."""
    if hasattr(value, "__enter__") or hasattr(value, "__aenter__"):
        return None
    given = extension.journal_of(_current().ctx).arguments.of_value(value)
    return given.digest if given.loan else None


def _packed(value: object) -> object:
    with suppress(InvalidInput):
        return packing.round_trip(value, "value", limit=MAX_BYTES)[0]
    return None
