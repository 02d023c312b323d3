"""One process, one session, one prompt. A failure is `NotPerformed` only until the prompt is sent."""

import asyncio
from typing import cast

import acp
from acp import schema

from runlane.agents.delegation.agent import CodingAgent
from runlane.agents.delegation.permission import Permissions
from runlane.agents.delegation.process import AgentProcess
from runlane.agents.delegation.protocol_client import ProtocolClient
from runlane.agents.delegation.report import Report, Stop
from runlane.schemas.errors import NotPerformed, RunlaneError
from runlane.workers.context import Context

_START_SECONDS = 300.0  # `npx` may have to download the agent first
_STOP_SECONDS = 30.0
_STOPS = {
    "max_tokens": "it reached its limit of tokens",
    "max_turn_requests": "it reached its limit of model calls",
    "refusal": "it refused to go on",
    "cancelled": "it cancelled its turn",
}


class AgentFault(RunlaneError):
    """The agent broke off, or broke the protocol."""


async def converse(ctx: Context, agent: CodingAgent, permissions: Permissions, directory: str, text: str) -> Report:
    process = await AgentProcess.start(agent, directory, ctx.task_id)
    session = None
    try:
        client = ProtocolClient(ctx, permissions, {"agent": agent.name, "directory": directory})
        connection = acp.connect_to_agent(cast(acp.Client, client), process.input, process.output)
        try:
            async with asyncio.timeout(_START_SECONDS):
                session = await _open_session(connection, agent, directory)
            return await _prompt(connection, session, client, text)
        except Exception as error:
            fault = _in_words(error)
        finally:
            await connection.close()
    finally:
        await process.end()
    if session is None:
        raise NotPerformed(process.explain(f"Coding agent {agent.name!r} was not prompted: {fault}."))
    raise AgentFault(process.explain(f"Coding agent {agent.name!r} broke off its work: {fault}."))


async def _open_session(connection: acp.core.ClientSideConnection, agent: CodingAgent, directory: str) -> str:
    greeting = await connection.initialize(protocol_version=acp.PROTOCOL_VERSION)
    if greeting.protocol_version != acp.PROTOCOL_VERSION:
        raise AgentFault(f"it speaks version {greeting.protocol_version} of the protocol, not {acp.PROTOCOL_VERSION}")
    session = (await connection.new_session(cwd=directory, mcp_servers=[])).session_id
    held: dict[str, object] = {}
    for id, value in agent.settings.items():
        reply = await connection.set_config_option(config_id=id, session_id=session, value=value)
        held = {option.id: option.current_value for option in reply.config_options}
    for id, value in agent.settings.items():  # last, since one option may reset another
        if held.get(id) != value:
            raise AgentFault(f"it did not confirm {value!r} as its {id}, and has {held.get(id)!r:.80}")
    return session


async def _prompt(connection: acp.core.ClientSideConnection, session: str, client: ProtocolClient, text: str) -> Report:
    turn = asyncio.create_task(
        connection.prompt(session_id=session, prompt=[schema.TextContentBlock(type="text", text=text)])
    )
    try:
        await client.until_stopped(turn)
        if not turn.done():
            try:
                async with asyncio.timeout(_STOP_SECONDS):
                    await connection.cancel(session_id=session)
                    await turn
            except TimeoutError:
                raise AgentFault(f"it would not stop when told to ({client.stop.result().words})") from None
        ending = turn.result()
    finally:
        turn.cancel()
    report = client.report
    if ending.usage:
        report.tokens = ending.usage.total_tokens
        await client.charge(tokens=report.tokens)
    if client.stop.done():
        report.stop = client.stop.result()
    elif ending.stop_reason != "end_turn":
        report.stop = Stop(ending.stop_reason, _STOPS[ending.stop_reason])
    return report


def _in_words(error: Exception) -> str:
    if isinstance(error, ConnectionError):
        return "its process ended"
    if isinstance(error, TimeoutError):
        return f"it opened no session in {_START_SECONDS:g} s"
    if isinstance(error, acp.RequestError):
        return f"it answered {str(error)!r}" + (f" ({error.data})" if error.data else "")
    return str(error) if isinstance(error, AgentFault) else f"{type(error).__name__}: {error}"
