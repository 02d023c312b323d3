"""The two ways in which an agent reaches a model: through a route, or straight to the one that it was built with."""

from collections.abc import AsyncGenerator, Awaitable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from runlane import routing
from runlane.agents import unrouted
from runlane.agents.fitting import Fitter, Send, T, TooLarge, reserve
from runlane.agents.providers import Providers, settings_for
from runlane.agents.scope import Scope, dumped
from runlane.agents.streaming import live
from runlane.agents.usage import Budgeted, ChargedIfBroken, callees, cost_of, report, size_of, within
from runlane.agents.view import View
from runlane.routing import charges
from runlane.routing import durable as routes
from runlane.routing.demand import Size
from runlane.routing.fitness import NO_ROOM
from runlane.routing.request import Options, note_size
from runlane.routing.specs import ModelSpec
from runlane.schemas.errors import InvalidInput

ROUTED = "runlane-route"


class RoutedModel(Model):
    """Each request is one `ctx.route`: a step, with a receipt and a charge."""

    def __init__(
        self, scope: Scope, label: str, route: str, outline: Sequence[object], fitter: Fitter, providers: Providers
    ) -> None:
        """`outline` is the conversation as the router reads it. Its owner keeps it current."""
        super().__init__()
        self._scope = scope
        self._label = label
        self._route = route
        self._outline = outline
        self._fitter = fitter
        self._providers = providers

    @property
    def model_name(self) -> str:
        return ROUTED

    @property
    def system(self) -> str:
        return "runlane"

    def prepare_messages(
        self, messages: list[ModelMessage], model_request_parameters: ModelRequestParameters | None = None
    ) -> list[ModelMessage]:
        return messages  # the model that is chosen prepares them

    def prepare_request(
        self, model_settings: ModelSettings | None, model_request_parameters: ModelRequestParameters
    ) -> tuple[ModelSettings | None, ModelRequestParameters]:
        return model_settings, model_request_parameters  # and it chooses how to ask for structured output

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        fitter, parameters = self._fitter, model_request_parameters

        async def call(candidate: routing.Model) -> Any:
            model = await self._providers.model(candidate)
            settings = settings_for(model, model_settings, messages, parameters, candidate.reasoning)

            async def send(shown: list[ModelMessage], offered: ModelRequestParameters) -> ModelResponse:
                note_size(candidate, fitter.sent)
                shown = model.prepare_messages(shown, offered)
                called = live(ChargedIfBroken(model, partial(report, candidate)), self._scope)
                ask = partial(model_request, called, shown, model_request_parameters=offered)
                return await within(candidate.max_tokens, settings, lambda it: ask(model_settings=it))

            view = fitter.view(messages, parameters)
            response = await fitter.send(send, view, candidate.context, settings)
            await report(candidate, response)
            return {"response": dumped([response]), "ceiling": fitter.ceiling}

        def size(spec: ModelSpec) -> Size:
            shown = fitter.view(messages, parameters).within(fitter.room(spec.context, model_settings))
            return size_of(shown.tokens, model_settings, spec.reasoning)

        name, ctx = self._scope.name(self._label), self._scope.retried
        try:
            options = Options(
                needs=["tools"] if parameters.function_tools or parameters.output_tools else [],
                tokens=View(messages, parameters, fitter.summary).least + reserve(model_settings),
            )
            stored: Any = await routes.route(ctx, self._route, self._outline, call, name, options, size)
        except InvalidInput as error:
            if NO_ROOM in str(error):
                raise TooLarge(str(error)) from None
            raise
        fitter.ceiling = stored["ceiling"]
        return cast(ModelResponse, ModelMessagesTypeAdapter.validate_python(stored["response"])[0])

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=model_request_parameters, replay_events=True)


class OwnModel(WrapperModel):
    """An agent's own model, as it is called inside its step."""

    def __init__(self, wrapped: Model, scope: Scope, fitter: Fitter) -> None:
        super().__init__(wrapped)
        self._scope = scope
        self._fitter = fitter
        self._called = Budgeted(wrapped, scope.ctx)

    def prepare_messages(
        self, messages: list[ModelMessage], model_request_parameters: ModelRequestParameters | None = None
    ) -> list[ModelMessage]:
        return messages  # they are prepared inside the step, once the folded rounds are back

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        view = self._fitter.view(messages, model_request_parameters)
        settings = settings_for(self.wrapped, model_settings, messages, model_request_parameters)
        called = live(self._called, self._scope)
        return await self._send(lambda shown, offered: called.request(shown, settings, offered), view, settings)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        def send(shown: list[ModelMessage], offered: ModelRequestParameters) -> Awaitable[StreamedResponse]:
            return stack.enter_async_context(model.request_stream(shown, settings, offered, run_context))

        settings = settings_for(self.wrapped, model_settings, messages, model_request_parameters)
        # A live stream is read to its end as it opens, which that timeout would take for silence.
        model = self._called if settings.get("first_event_timeout") else live(self._called, self._scope)
        async with AsyncExitStack() as stack:
            yield await self._send(send, self._fitter.view(messages, model_request_parameters), settings)

    async def _send(self, send: Send[T], view: View, settings: ModelSettings | None) -> T:
        await unrouted.admit(self._scope.ctx, *callees(self.wrapped))
        await charges.count_call(self._scope.journal)

        def prepared(shown: list[ModelMessage], offered: ModelRequestParameters) -> Awaitable[T]:
            return send(self.wrapped.prepare_messages(shown, offered), offered)

        return await self._fitter.send(prepared, view, self.wrapped.context_window, settings)


@dataclass
class Metering(AbstractCapability[Any]):
    """Selects the tools to offer, and does what a route would for any model that the agent chooses itself."""

    scope: Scope
    fitter: Fitter

    def get_wrapper_model(self, model: Model) -> Model | None:
        return None if model.model_name == ROUTED else OwnModel(model, self.scope, self.fitter)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        parameters = request_context.model_request_parameters
        wanted = await self.fitter.points.select(parameters.function_tools)
        request_context.model_request_parameters = replace(parameters, function_tools=wanted)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        """Only its answer names a model that is behind an alias."""
        if request_context.model.model_name != ROUTED and cost_of(response) is None:
            await unrouted.refuse_if_metered(self.scope.ctx, response.model_name or request_context.model.model_name)
        return response
