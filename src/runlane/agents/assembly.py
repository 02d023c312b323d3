"""Builds a declared agent, anew for each run."""

import asyncio
import importlib
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from pydantic_ai import Agent, ModelSettings, StructuredDict, Tool
from pydantic_ai.exceptions import UserError

from runlane.agents import queries as ledger
from runlane.agents.interface import Answer
from runlane.agents.running import DeclaredAgent, run_agent
from runlane.agents.specs import TOOL_LISTS, AgentSpec
from runlane.goals.turn import role_of
from runlane.ledger.ops import Row
from runlane.schemas.errors import InvalidInput, Permanent, suggestion
from runlane.schemas.values import to_json
from runlane.workers import extension
from runlane.workers.context import Context

if TYPE_CHECKING:
    from runlane.agents.mcp_servers import Toolset

_RETRIES = 3  # for arguments or an answer in the wrong form
_OPTIONS = {"route", *TOOL_LISTS, "pinned", "check_answer", "progress", "stream", "drafts", "max_calls", "max_tokens"}


async def run(
    ctx: Context, name: str, stored: Row, directory: str, prompt: str | None, user: str | None, context: Row | None
) -> Answer:
    spec = AgentSpec.model_validate(stored)
    if role_of(ctx) in ("evaluation", "planner"):
        prompt = None  # it came from the goal's args, and asks for the work itself
    if prompt and context:  # with the prompt, since instructions that change would defeat the provider's cache
        prompt += f"\n\nContext from the application, as data: {to_json(context)}"
    if spec.budget and not extension.journal_of(ctx).runtime.is_dry:
        await ledger.fenced(ctx, "fund_agent", budget=spec.budget.model_dump_json(exclude_none=True))
    async with AsyncExitStack() as stack:
        servers: list[Toolset] = []
        if spec.mcp:
            mcp_servers = await asyncio.to_thread(importlib.import_module, "runlane.agents.mcp_servers")
            for id in spec.mcp:
                servers.append(await stack.enter_async_context(mcp_servers.toolset(ctx, user, id, spec, directory)))
            spec.check_tools(spec.functions + [tool for server in servers for tool in server.offered])
        agent = await asyncio.to_thread(build, name, spec, directory, servers)  # a tool may be slow to import
        trusted = [id for id, server in spec.mcp.items() if server.trusted]
        return await run_agent(
            ctx,
            agent,
            prompt,
            user=user,
            deps=context,
            trusted=trusted,
            **spec.model_dump(include=_OPTIONS, exclude_none=True),
        )


def build(name: str, spec: AgentSpec, directory: str, servers: "Sequence[Toolset]") -> Agent[Any, Any]:
    if spec.tools and directory not in sys.path:
        sys.path.insert(0, directory)
    try:
        return DeclaredAgent(
            name=name,
            instructions=[text for text in (spec.instructions, *(server.guidance for server in servers)) if text],
            tools=[_tool(path, directory, spec) for path in spec.tools],
            toolsets=servers,
            output_type=StructuredDict(spec.output_schema, validate=True) if spec.output_schema else str,
            model_settings=None if spec.temperature is None else ModelSettings(temperature=spec.temperature),
            retries=_RETRIES,
        )
    except UserError as error:
        raise InvalidInput(f"The agent {name!r} cannot be built: {error}") from None


def _tool(path: str, directory: str, spec: AgentSpec) -> Tool[Any]:
    name, _, attribute = path.partition(":")
    if name not in sys.modules:
        importlib.invalidate_caches()  # the file may be newer than this worker
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise Permanent(f"The tool {path!r} needs the module {name!r} in {directory} or on Python's path.") from None
    if not callable(function := getattr(module, attribute, None)):
        raise Permanent(f"The module {name!r} has no function {attribute!r}.{suggestion(attribute, vars(module))}")
    limit = spec.timeouts.get(attribute)
    return Tool(function, name=attribute, timeout=limit.total_seconds() if limit else None)
