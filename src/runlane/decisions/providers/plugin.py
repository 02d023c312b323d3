"""A user's own provider, found by entry point. Only `ask` is required of it, and that may be sync or async."""

import asyncio
import inspect
from importlib.metadata import entry_points

from runlane.decisions.provider import ProviderError, Reply, Request
from runlane.schemas.decisions import ProviderSpec
from runlane.schemas.errors import suggestion

GROUP = "runlane.decision_providers"


class Plugin:
    def __init__(self, spec: ProviderSpec) -> None:
        installed, name = entry_points(group=GROUP), spec.entry_point or ""
        if name not in installed.names:
            raise ProviderError(f"No package has the entry point {name!r} in {GROUP}.{suggestion(name, installed.names)}")
        self._own = installed[name].load()(**spec.options)

    @property
    def revision(self) -> str | None:
        revision = getattr(self._own, "revision", None)
        return revision if isinstance(revision, str) else None

    async def ask(self, request: Request) -> Reply:
        ask = self._own.ask
        reply: Reply = await (ask(request) if inspect.iscoroutinefunction(ask) else asyncio.to_thread(ask, request))
        return reply

    async def aclose(self) -> None:
        if hasattr(self._own, "aclose"):
            await self._own.aclose()
