"""The two ways in which an agent reaches a model: through a route, or straight to the one that it was built with."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from decimal import Decimal
from functools import partial
from typing import Any, cast

from pydantic_ai import RunContext
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelResponse
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings, ThinkingLevel

from runlane import routing
from runlane.agents.fitting import Fitter, TooLarge, reserve
from runlane.agents.folding import Folds
from runlane.agents.providers import Providers
from runlane.agents.scope import Scope
from runlane.agents.storing import dumped
from runlane.ledger.ops import Row
from runlane.routing import charge_queries as ledger
from runlane.routing import charges
from runlane.routing import durable as routes
from runlane.routing.fitness import NO_ROOM
from runlane.routing.request import Options
from runlane.schemas.errors import BudgetExceeded, InvalidInput
from runlane.workers import extension
from runlane.workers.journal import Journal
from runlane.workers.replay.operations import Operation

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
        self.folds = Folds()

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

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        fitter, parameters = self._fitter, model_request_parameters

        async def call(candidate: routing.Model) -> Any:
            model = await self._providers.model(candidate)
            settings = ModelSettings(**(model_settings or {}))
            if candidate.reasoning:
                settings.setdefault("thinking", cast(ThinkingLevel, candidate.reasoning))

            async def send(shown: list[ModelMessage], offered: ModelRequestParameters) -> ModelResponse:
                return await model_request(model, shown, model_settings=settings, model_request_parameters=offered)

            view = fitter.view(self.folds.unfold(messages), parameters)
            response = await fitter.send(send, view, candidate.context, settings)
            if response.usage.total_tokens:  # a server that reports nothing has not said that it was free
                candidate.used(response.usage.input_tokens, response.usage.output_tokens)
            return {"response": dumped([response]), "ceiling": fitter.ceiling}

        name = self._scope.name(self._label)
        try:
            options = Options(
                needs=["tools"] if parameters.function_tools or parameters.output_tools else [],
                tokens=fitter.view(messages, parameters).least + reserve(model_settings),
            )
            stored: Any = await routes.route(self._scope.retried, self._route, self._outline, call, name, options)
        except InvalidInput as error:
            if NO_ROOM in str(error):
                raise TooLarge(str(error)) from None
            raise
        fitter.ceiling = stored["ceiling"]
        response = cast(ModelResponse, ModelMessagesTypeAdapter.validate_python(stored["response"])[0])
        self.folds.number(response)
        return response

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
    """An agent's own model, as it is called inside its step. `charge` follows that step."""

    def __init__(self, wrapped: Model, scope: Scope, fitter: Fitter) -> None:
        super().__init__(wrapped)
        self._scope = scope
        self._fitter = fitter

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        await self._afford()
        return await self._fitter.send(
            lambda shown, offered: self.wrapped.request(shown, model_settings, offered),
            self._fitter.view(messages, model_request_parameters),
            self.wrapped.context_window,
            model_settings,
        )

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        await self._afford()
        async with AsyncExitStack() as stack:
            yield await self._fitter.send(
                lambda shown, offered: stack.enter_async_context(
                    self.wrapped.request_stream(shown, model_settings, offered, run_context)
                ),
                self._fitter.view(messages, model_request_parameters),
                self.wrapped.context_window,
                model_settings,
            )

    async def _afford(self) -> None:
        await extension.perform(self._scope.ctx, "budget", "", _afford, recorded=False)
        await charges.count_call(self._scope.journal)


async def charge(scope: Scope, response: ModelResponse) -> None:
    """For a call that took no route."""
    cost: Decimal | None = response.usage.cost
    if cost is None and response.model_name:
        with suppress(LookupError):
            cost = response.cost().total_price
    used = charges.amounts(response.usage.total_tokens, cost or Decimal(0))
    await extension.perform(scope.ctx, "spend", scope.name("model"), _charge, used)
    if cost is None and await scope.journal.ask(partial(ledger.has_cost_budget, scope.journal.claim)):
        raise BudgetExceeded(f"A cost budget applies, and {response.model_name!r} has no known price. Use a route.")


async def _afford(journal: Journal, operation: Operation) -> None:
    await charges.afford(journal, operation, operation.key[1], charges.NO_CALL)


async def _charge(journal: Journal, operation: Operation, used: Row) -> None:
    stored = await journal.replay(operation)
    if charges.overdrew(stored) if stored else await charges.charge(journal, operation, used):
        await charges.refuse_overdraft(journal, operation)
