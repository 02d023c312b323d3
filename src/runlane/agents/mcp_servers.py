"""The toolset of a declared MCP server. The MCP client is slow to import, so this is imported on use."""

import os
from typing import Any, Self

from fastmcp.client.transports import StdioTransport, StreamableHttpTransport
from pydantic_ai.mcp import MCPToolset

from runlane.agents.specs import McpServer
from runlane.schemas.errors import Unavailable
from runlane.workers.replay import failures

_START_SECONDS = 120


class _Toolset(MCPToolset[Any]):
    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except Exception as error:
            cause = failures.summary(error)
            raise Unavailable(f"The MCP server {self.id!r} did not answer; check its command or url. {cause}") from None


def toolset(id: str, server: McpServer, directory: str) -> MCPToolset[Any]:
    def value_of(variable: str) -> str:
        if value := os.environ.get(variable, "").strip():
            return value
        raise Unavailable(f"Set the variable {variable} for the worker, since the MCP server {id!r} needs it.")

    transport: StdioTransport | StreamableHttpTransport
    if server.command:
        program, *arguments = server.command
        variables = {variable: value_of(variable) for variable in server.env}
        transport = StdioTransport(program, arguments, env=variables, cwd=directory, keep_alive=False)
    else:
        headers = {"Authorization": f"Bearer {value_of(server.api_key_env)}"} if server.api_key_env else None
        transport = StreamableHttpTransport(server.url or "", headers=headers)
    return _Toolset(transport, id=id, tool_error_behavior="failed", init_timeout=_START_SECONDS)
