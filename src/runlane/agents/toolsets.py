"""Checks on the tools that an agent was built with."""

from typing import Any

from pydantic_ai import Agent
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, ExternalToolset, FunctionToolset, WrapperToolset

from runlane.schemas.errors import InvalidInput


def declared_names(agent: Agent[Any, Any]) -> set[str]:
    """Its functions' names. A toolset whose calls cannot be steps is refused, since each replay would repeat them."""
    leaves: list[AbstractToolset[Any]] = []
    for toolset in agent.toolsets:
        toolset.apply(leaves.append)
    for leaf in leaves:
        is_mcp = any(kind.__name__ == "MCPToolset" for kind in type(leaf).__mro__)  # its module is slow to import
        if not (is_mcp or isinstance(leaf, (FunctionToolset, DynamicToolset, ExternalToolset, WrapperToolset))):
            raise InvalidInput(
                f"The calls of {type(leaf).__name__} cannot be made durable as it stands. "
                "Pass it as DynamicToolset(lambda ctx: toolset, id=...)."
            )
    return {name for leaf in leaves if isinstance(leaf, FunctionToolset) for name in leaf.tools}
