"""Stores the calls of models and tools inside a graph's nodes.

LangGraph runs a node again from its start after a crash, an error or an interrupt. A call is known by its place, which
is one node of one checkpoint, and by what it is given. Each time that it is made is a try, with an entry of its own.
"""

import asyncio
import json
import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any
from uuid import UUID, uuid5

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, Generation, LLMResult
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from runlane.agents import unrouted
from runlane.agents.frameworks.checkpointer import Checkpointer
from runlane.agents.frameworks.common import Call, as_tool, serving, shown
from runlane.agents.interface import ToolCall
from runlane.agents.unrouted import Reply, Unrouted
from runlane.routing.conversation import size
from runlane.routing.demand import Size
from runlane.schemas.errors import NotPerformed
from runlane.schemas.runs import Key
from runlane.schemas.values import storable
from runlane.workers import extension
from runlane.workers.context import Context
from runlane.workers.replay.history import ANY_ARGUMENTS
from runlane.workers.replay.watcher import GRACE_SECONDS
from runlane.workers.waits import digest_of

_WHOLE = "(langchain)"
_NOT_MADE = {"(not made)": True}
_TRY = re.compile(r"(?P<name>(?P<place>[0-9a-f]{12}) [0-9a-f]{12} \d+)\.(?P<number>\d+)(@\d+)?$")


@dataclass
class Node:
    """One run of a node, or of a tool."""

    namespace: str
    made: set[str] = field(default_factory=set)
    last_reply: str | None = None

    @property
    def place(self) -> str:
        return digest_of(self.namespace)[:12]


class _ToolCall(ToolCall):
    @property
    def idempotency_key(self) -> str:
        """The same in every try."""
        return str(uuid5(UUID(self.context.task_id), self.step))


class Calls:
    def __init__(self, ctx: Context, saver: Checkpointer, safe: set[str]) -> None:
        self._ctx, self._safe, self.saver = ctx, safe, saver
        self._names: set[str] = set()
        self._results: dict[str, Any] = {}
        self._tries: Counter[str] = Counter()
        self._charged: set[str] = set()
        self._effects: dict[str, dict[str, Key | None]] = defaultdict(dict)
        """By place, those that were made. One of this attempt has no key."""
        self._renamed: set[str] = set()
        """Those of which a reviewer has said that their arguments do not matter."""
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._arrived = asyncio.Condition()
        self._read_journal()

    def _read_journal(self) -> None:
        for key, entry in sorted(extension.journal_of(self._ctx).entries.items(), key=lambda it: it[1].position):
            if not (found := _TRY.search(key[1])) or entry.status != "done":
                continue
            name = found["name"]
            if key[0] == "spend":
                self._charged.add(f"{name}.{found['number']}")
            elif entry.value:
                self._tries[name] = max(self._tries[name], int(found["number"]))
                if (result := json.loads(entry.value)) == _NOT_MADE or entry.excused:
                    self._results.pop(name, None)
                    continue
                # LangGraph's decoder calls what it is told to, so it gets nothing that a reviewer wrote.
                self._results[name] = entry.value if "reviewed" in entry.call and _is_encoded(result) else result
                if entry.effect:
                    self._effects[found["place"]][name] = key
                if entry.digest == ANY_ARGUMENTS:
                    self._renamed.add(name)

    def own(self, name: str) -> str:
        self._names.add(name)
        return name

    def library(self) -> AbstractContextManager[None]:
        return extension.library(self._ctx, checkpointed=self._names)

    async def finish(self) -> None:
        """When one of a node's tools interrupts it, the others go on."""
        while lock := next((it for it in self._locks.values() if it.locked()), None):
            async with lock:
                pass

    def forget_reply(self, node: Node) -> None:
        self._results.pop(node.last_reply or "", None)

    async def model(
        self, node: Node, callee: Unrouted, input: Any, rest: Size, call: Callable[[int | None], Awaitable[Any]]
    ) -> LLMResult:
        """`rest` is the request without its `input`. `call` gets any limit that a budget sets on the answer."""

        async def model() -> Any:
            request = rest._replace(input=rest.input + size(asked))
            result = await unrouted.answer(self._ctx, callee, request, call, partial(_reply, callee))
            replies = [[_fields(it) for it in alike] for alike in result.generations]
            return {_WHOLE: self.saver.dumps([replies, _plain(result.llm_output)])}

        name = node.last_reply = await self._name(node, asked := _plain(_said(input)))
        stored = await self._once(node, name, "model", self._ctx.step, model, lambda error: True)
        replies, facts = self.saver.loads(**stored[_WHOLE])
        made = [[(ChatGeneration if "message" in it else Generation)(**it) for it in alike] for alike in replies]
        return LLMResult(generations=made, llm_output=facts)

    async def tool(
        self, node: Node, tool: BaseTool, input: Any, id: str | None, call: Callable[[str], Awaitable[Any]]
    ) -> Any:
        """`call` gets the call's name. With an `id`, a model has asked for it, and gets a message."""
        is_effect, node.last_reply = tool.name not in self._safe, None
        arguments = _plain({key: it for key, it in input.items() if key in tool.args} if id else input)
        name = await self._name(node, [tool.name, id, arguments])
        if is_effect and name not in self._results:
            name = await self._after_earlier_effects(node, name, tool.name, arguments)

        async def made() -> Any:
            with serving(_ToolCall, self._ctx, name, is_effect):
                result = await call(name)
            # A plain result is stored as it is, so that a reviewer's can stand in for it.
            is_plain = type(result) is ToolMessage and result.status == "success" and result.artifact is None
            is_plain = is_plain and result.name == tool.name and not result.additional_kwargs
            return storable(result.content) if id and is_plain else {_WHOLE: self.saver.dumps(result)}

        def store(key: str, work: Call) -> Awaitable[Any]:
            if is_effect:
                self._effects[node.place][name] = None
            return (self._ctx.effect if is_effect else self._ctx.step)(key, as_tool(tool.name, work, arguments))

        async with self._locks[step := f"{name}.0"]:
            if step not in self._charged:
                await self._ctx.spend(tool_calls=1, name=self.own(step))
                self._charged.add(step)
        stored = await self._once(
            node, name, tool.name, store, made, lambda it: not is_effect or _did_nothing(tool, it)
        )
        if _is_encoded(stored):
            return self.saver.loads(**stored[_WHOLE])
        if not id:
            return stored
        return ToolMessage(stored if isinstance(stored, str | list) else str(stored), tool_call_id=id, name=tool.name)

    async def _name(self, node: Node, what: object) -> str:
        alike = f"{node.place} {digest_of(_plain(what))[:12]}"
        node.made.add(name := next(it for number in count(1) if (it := f"{alike} {number}") not in node.made))
        async with self._arrived:
            self._arrived.notify_all()
        return name

    async def _after_earlier_effects(self, node: Node, name: str, tool: str, arguments: object) -> str:
        """A new effect may be one that an earlier run of its node made, with other arguments. Gives its name."""
        effects = self._effects[node.place]

        def unmet() -> list[str]:
            return [it for it in effects if it not in node.made]

        if same := next((it for it in unmet() if it in self._renamed), None):
            node.made.add(same)
            return same
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS), self._arrived:
                await self._arrived.wait_for(lambda: not unmet())
        if keys := [effects[it] for it in unmet()]:
            new = self._next_try(tool, name)
            await extension.diverge(self._ctx, new, f"tool.{tool}", shown(arguments), [it for it in keys if it])
        return name

    def _next_try(self, label: str, name: str) -> str:
        return self.own(f"{label[:64]} {name}.{self._tries[name] + 1}")

    async def _once(
        self,
        node: Node,
        name: str,
        label: str,
        store: Callable[[str, Call], Awaitable[Any]],
        call: Call,
        may_repeat: Callable[[Exception], bool],
    ) -> Any:
        """An error after which the call may be made again goes to the graph as it is, and only its fact is stored."""
        raised: Exception | None = None

        async def work() -> Any:
            nonlocal raised
            try:
                with self.library():
                    return await call()
            except Exception as error:
                if not may_repeat(error):
                    raise
                raised = error
                return _NOT_MADE

        async with self._locks[name]:  # a try of the node that failed may have left it under way
            while name not in self._results:
                result = await store(self._next_try(label, name), work)
                self._tries[name] += 1
                if result != _NOT_MADE:
                    self._results[name] = result
                elif raised:
                    self._effects[node.place].pop(name, None)
                    if not isinstance(raised, GraphInterrupt):
                        node.made.discard(name)  # a retry or a fallback takes its place, also in a replay
                    raise raised
            return self._results[name]


def _is_encoded(result: object) -> bool:
    return isinstance(result, dict) and _WHOLE in result


def _fields(reply: Generation) -> dict[str, Any]:
    return {name: value for name, value in vars(reply).items() if name in ("text", "message", "generation_info")}


def _reply(callee: Unrouted, result: LLMResult) -> Reply:
    replies = [getattr(alike[0], "message", alike[0].text) for alike in result.generations if alike]
    counts = Counter[str]()
    for reply in replies:
        if isinstance(reply, AIMessage):
            callee = callee._replace(name=reply.response_metadata.get("model_name") or callee.name)
            usage: Any = reply.usage_metadata or {}
            cache = usage.get("input_token_details") or {}
            counts.update(input=usage.get("input_tokens", 0), output=usage.get("output_tokens", 0))
            counts.update(cache_read=cache.get("cache_read") or 0, cache_write=cache.get("cache_creation") or 0)
    return Reply(callee, counts, _plain(_said(replies)))


def _said(input: Any) -> object:
    """Messages without their ids, which may be drawn anew."""
    messages = input.to_messages() if hasattr(input, "to_messages") else input
    return list(map(_said, messages)) if isinstance(messages, list | tuple) else getattr(messages, "content", messages)


def _plain(value: object) -> Any:
    return storable(to_jsonable_python(value, bytes_mode="base64", fallback=lambda it: type(it).__name__))


def _did_nothing(tool: BaseTool, error: Exception) -> bool:
    if isinstance(error, ValidationError):
        return error.title == getattr(tool.args_schema, "__name__", None)
    return isinstance(error, GraphBubbleUp | ToolException | NotPerformed)
