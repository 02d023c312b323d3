"""Turns a route's candidate into a pydantic-ai model."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import infer_provider_class

from runlane import routing
from runlane.routing.model import MissingKey


class Providers:
    """A run's clients, so that its calls share connections."""

    def __init__(self, resources: AsyncExitStack) -> None:
        self._resources = resources
        self._built: dict[tuple[str | None, ...], Model] = {}

    async def model(self, candidate: routing.Model) -> Model:
        key = candidate.provider, candidate.url, candidate.name, candidate.api_key
        if key not in self._built:
            try:
                built = await asyncio.to_thread(_build, *key)  # an SDK takes seconds to import
            except (ImportError, UserError, ValueError, TypeError) as error:  # this worker's fault, not the model's
                raise MissingKey(f"Model {candidate.id!r} cannot be set up here: {error}") from None
            if client := getattr(built, "client", None):
                client.max_retries = 0  # the route does the retrying
            self._built[key] = await self._resources.enter_async_context(built)
        return self._built[key]


def _build(provider: str, url: str | None, name: str, api_key: str | None) -> Model:
    if provider == "openai":
        from pydantic_ai.providers.openai import OpenAIProvider

        from runlane.agents.compatible import CompatibleModel

        # Never None, with which the SDK would send OPENAI_API_KEY to whatever server this is.
        return CompatibleModel(name, provider=OpenAIProvider(base_url=url, api_key=api_key or "none"))
    options: dict[str, Any] = {name: value for name, value in {"base_url": url, "api_key": api_key}.items() if value}
    return infer_model(f"{provider}:{name}", lambda kind: infer_provider_class(kind)(**options))
