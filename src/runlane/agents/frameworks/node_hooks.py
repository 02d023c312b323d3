"""Leads a node's calls to `Calls`. LangGraph has no hook that could answer a call, so methods are wrapped, once.

Outside `storing` the wrappers only pass calls on. All that the adapter needs of LangGraph's internals is in this file.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from functools import cache, partial, wraps
from itertools import count
from typing import Any, NoReturn

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.outputs import ChatGeneration, Generation, LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config
from langchain_core.tools import BaseTool
from langgraph._internal._constants import (
    CONFIG_KEY_CALL,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    RESUME,
)
from langgraph.pregel import _retry, _runner
from langgraph.types import PregelExecutableTask, _interrupt_id

from runlane.agents.frameworks.checkpointer import Checkpointer
from runlane.agents.frameworks.node_calls import Calls, Node
from runlane.agents.unrouted import Unrouted
from runlane.routing.conversation import size
from runlane.routing.demand import OUTPUT_LIMITS, Size
from runlane.schemas.errors import InvalidInput
from runlane.workers.replay.operations import on_loop
from runlane.workers.waits import digest_of

Method = Callable[..., Any]

_INPUTS = ("input", "tool_input", "messages", "prompts")


@dataclass(frozen=True)
class _Here:
    """The node or tool that is running. A chain inside it may have replaced the config that LangChain knows."""

    calls: Calls
    answers: dict[str, Any]
    config: dict[str, Any] = field(default_factory=dict)
    node: Node = field(default_factory=lambda: Node(""))
    is_tool: bool = False

    def at(self, config: dict[str, Any], *, is_tool: bool = False) -> "_Here":
        return _Here(self.calls, self.answers, config, Node(config["checkpoint_ns"]), self.is_tool or is_tool)


_here: ContextVar[_Here | None] = ContextVar("runlane_graph_node", default=None)


def storing(calls: Calls, answers: dict[str, Any]) -> AbstractContextManager[None]:
    """`answers` are those to interrupts, by id."""
    _wrap()
    return _being(_Here(calls, answers))


@contextmanager
def _being(here: _Here | None) -> Iterator[None]:
    token = _here.set(here)
    try:
        yield
    finally:
        _here.reset(token)


@cache
def _wrap() -> None:
    of_models: dict[str, Callable[[Method], Method]] = {
        "generate": _wrap_plain,  # which `invoke` and `batch` call
        "agenerate": _wrap_async,
        "stream": _wrap_plain_stream,
        "astream": _wrap_async_stream,
        "stream_events": _refuse_events,
        "astream_events": _refuse_events,
    }
    for owner, name, wrap in (
        (_runner, "run_with_retry", _wrap_plain_node),
        (_runner, "arun_with_retry", _wrap_async_node),
        (_retry, "_reset_interrupt_counter", _wrap_retry),
        *((kind, *way) for kind in (BaseChatModel, BaseLLM) for way in of_models.items()),
        (BaseTool, "run", _wrap_plain),
        (BaseTool, "arun", _wrap_async),
    ):
        setattr(owner, name, wraps(method := getattr(owner, name))(wrap(method)))


def _is_ours(config: RunnableConfig) -> bool:
    """A graph that a node runs apart from our checkpoints begins anew each time, so its calls count as that node's."""
    return isinstance(config["configurable"].get(CONFIG_KEY_CHECKPOINTER), Checkpointer)


def _in_node(config: RunnableConfig) -> AbstractContextManager[None]:
    here = _here.get()
    return _being(here.at(config["configurable"]) if here and _is_ours(config) else here)


def _wrap_plain_node(run: Method) -> Method:
    def run_node(task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
        with _in_node(task.config):
            return run(task, *args, **kwargs)

    return run_node


def _wrap_async_node(run: Method) -> Method:
    async def run_node(task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
        with _in_node(task.config):
            return await run(task, *args, **kwargs)

    return run_node


def _wrap_retry(reset: Method) -> Method:
    """LangGraph gives a retried node's subgraphs and tasks new numbers, under which they would do everything again."""

    def before_retry(config: RunnableConfig) -> Any:
        if (here := _here.get()) and _is_ours(config):
            pad = config["configurable"][CONFIG_KEY_SCRATCHPAD]
            if not (pad.subgraph_counter() or pad.call_counter() or pad.resume):
                here.calls.forget_reply(here.node)  # nothing rests on it, and it may be why the node failed
            pad.subgraph_counter.__init__()
            pad.call_counter.__init__()
            _here.set(here.at(config["configurable"]))
        return reset(config)

    return before_retry


def _wrap_async(method: Method) -> Method:
    async def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (here := _here.get()) is None:
            return await method(self, *args, **kwargs)
        making, loop = _make(here, method, self, args, kwargs), here.calls.saver.loop
        if asyncio.get_running_loop() is loop:
            return await making
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(making, loop))

    return call


def _wrap_plain(method: Method) -> Method:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (here := _here.get()) is None:
            return method(self, *args, **kwargs)
        if not on_loop() or asyncio.get_running_loop() is not here.calls.saver.loop:
            return here.calls.saver.wait(_make(here, partial(_in_a_thread, method), self, args, kwargs))
        if here.is_tool and not isinstance(self, BaseTool):  # the tool's result stands for it
            return method(self, *args, **kwargs)
        raise InvalidInput("An async node must await ainvoke, since invoke would block the worker.")

    return call


def _wrap_plain_stream(stream: Method) -> Method:
    """A node gets the reply as one chunk once it is stored, as it will when it runs again."""

    def stored(*args: Any, **kwargs: Any) -> Iterator[Any]:
        yield _chunk(_wrap_plain(lambda *args, **kwargs: _joined([*stream(*args, **kwargs)]))(*args, **kwargs))

    return lambda *args, **kwargs: (stored if _here.get() else stream)(*args, **kwargs)


def _wrap_async_stream(stream: Method) -> Method:
    async def whole(*args: Any, **kwargs: Any) -> LLMResult:
        return _joined([chunk async for chunk in stream(*args, **kwargs)])

    async def stored(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        yield _chunk(await _wrap_async(whole)(*args, **kwargs))

    return lambda *args, **kwargs: (stored if _here.get() else stream)(*args, **kwargs)


def _joined(chunks: list[Any]) -> LLMResult:
    if all(isinstance(chunk, str) for chunk in chunks):
        return LLMResult(generations=[[Generation(text="".join(chunks))]])
    return LLMResult(generations=[[ChatGeneration(message=chunks[0] + chunks[1:] if chunks[1:] else chunks[0])]])


def _chunk(result: LLMResult) -> Any:
    return getattr(reply := result.generations[0][0], "message", reply.text)


def _refuse_events(method: Method) -> Method:
    def call(*args: Any, **kwargs: Any) -> Any:
        if _here.get():
            raise InvalidInput("A stored reply has no events. In a node, use the model's stream or astream.")
        return method(*args, **kwargs)

    return call


async def _make(here: _Here, method: Method, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    async def model(max_tokens: int | None) -> Any:
        name = next((it for it in OUTPUT_LIMITS if it in kwargs or hasattr(callee, it)), None)
        with _being(None):  # it may only pass the call on to another model
            return await method(callee, *args, **kwargs | ({name: max_tokens} if name and max_tokens else {}))

    async def tool(name: str) -> Any:
        config, own = ensure_config(kwargs.get("config")), _apart(here.config, name, here.answers)
        if _is_ours(config):
            config["configurable"] |= own
        with _being(here.at(here.config | own, is_tool=True)):
            return await method(callee, *args, **kwargs | {"config": config})

    input = args[0] if args else next((kwargs[name] for name in _INPUTS if name in kwargs), None)
    if isinstance(callee, BaseTool):
        return await here.calls.tool(here.node, callee, input, kwargs.get("tool_call_id"), tool)
    about = callee._get_ls_params(**{"model": kwargs["model"]} if "model" in kwargs else {})
    url = getattr(callee, "openai_api_base", None) or getattr(callee, "anthropic_api_url", None)
    own = Unrouted(about.get("ls_model_name") or type(callee).__name__, about.get("ls_provider", ""), url)
    limit = next(filter(None, map(kwargs.get, OUTPUT_LIMITS)), about.get("ls_max_tokens"))
    return await here.calls.model(here.node, own, input, Size(size(kwargs.get("tools")), limit), model)


def _apart(node: dict[str, Any], name: str, answers: dict[str, Any]) -> dict[str, Any]:
    """LangGraph counts a node's interrupts and subgraphs in order. Tools race or are skipped, so each has its own."""
    namespace, resume = f"{node['checkpoint_ns']}|{int(digest_of(name)[:15], 16)}", list[Any]()
    while (id := _interrupt_id(namespace, len(resume))) in answers:
        resume.append(answers[id])
    counters = {"interrupt_counter": count().__next__, "subgraph_counter": count().__next__}
    return {
        "checkpoint_ns": namespace,
        CONFIG_KEY_SCRATCHPAD: replace(node[CONFIG_KEY_SCRATCHPAD], resume=resume, **counters),
        CONFIG_KEY_SEND: lambda writes: node[CONFIG_KEY_SEND]([it for it in writes if it[0] != RESUME]),
        CONFIG_KEY_CALL: _refuse_task,
    }


def _refuse_task(*_: object, **__: object) -> NoReturn:
    raise InvalidInput("A tool cannot call a @task, since a replay would give it another's result. Call the function.")


async def _in_a_thread(method: Method, *args: Any, **kwargs: Any) -> Any:
    """Of its own, since the loop's pool may be full of nodes that wait for their calls."""
    pool, call = ThreadPoolExecutor(1), partial(method, *args, **kwargs)
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, copy_context().run, call)
    finally:
        pool.shutdown(wait=False)
