"""The capabilities that `run_agent` adds to an agent, besides durability."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic_ai import CallToolsNode, ModelRequestNode, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.durable_exec import is_non_retryable
from pydantic_ai.exceptions import RunCancelled, ToolFailed
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from runlane.agents import models, progress
from runlane.agents.fitting import Fitter
from runlane.agents.folding import Folds
from runlane.agents.scope import Scope
from runlane.agents.transcript import Transcript
from runlane.schemas.errors import BudgetExceeded, Permanent
from runlane.schemas.redaction import redact
from runlane.workers.replay import failures


@dataclass
class Recording(AbstractCapability[Any]):
    transcript: Transcript
    check_names: Callable[[set[str]], None]
    model: Model | None = None
    """The model of the latest call."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")  # so that the agent's own hooks see a tool's error first

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, ModelRequestNode):
            await self.transcript.add(node.request)
        elif isinstance(node, CallToolsNode):
            self.model = ctx.model if isinstance(ctx.model, Model) else None
            await self.transcript.add(node.model_response)
        return node

    async def prepare_tools(self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]) -> list[ToolDefinition]:
        names = {tool.name for tool in tool_defs}
        if self.model is None:
            self.check_names(names)
        return tool_defs if names.difference(progress.TOOLS) else []  # with no other tool there is no work to track

    async def prepare_output_tools(self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]) -> list[ToolDefinition]:
        self.transcript.output_tools.update(tool.name for tool in tool_defs)
        return tool_defs

    async def on_tool_execute_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, error: Exception
    ) -> Any:
        """A tool's failure is the model's to deal with, and to own up to."""
        if isinstance(error, (Permanent, BudgetExceeded, RunCancelled)) or is_non_retryable(error):
            raise error
        raise ToolFailed(redact(failures.summary(error))) from error


@dataclass
class Folding(AbstractCapability[Any]):
    folds: Folds

    async def process_history(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        return self.folds.fold(messages)


@dataclass
class Metering(AbstractCapability[Any]):
    """Selects the tools to offer, and does what a route would for any model that the agent chooses itself."""

    scope: Scope
    fitter: Fitter

    def get_wrapper_model(self, model: Model) -> Model | None:
        return None if model.model_name == models.ROUTED else models.OwnModel(model, self.scope, self.fitter)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        request_context.model_request_parameters = await self.fitter.offering(request_context.model_request_parameters)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if request_context.model.model_name != models.ROUTED:
            await models.charge(self.scope, response)
        return response
