"""Routing outside a task: the same routes and receipts, with no replay and no budget. It is loaded on first use."""

from collections.abc import Sequence
from typing import Any, TypeVar, Unpack

from runlane.decisions.client import AsyncDeciding, Deciding, scope_for
from runlane.decisions.decision import Scope
from runlane.routing import request
from runlane.routing.request import Call, Options

T = TypeVar("T")


class AsyncRouting(AsyncDeciding):
    async def route(
        self,
        route: str,
        messages: Sequence[object],
        call: Call[T],
        *,
        tenant: str = "default",
        session: str | None = None,
        **options: Unpack[Options],
    ) -> T:
        """As `Context.route`, but not a step. Give each conversation a `session`."""
        routed: T = await _route(self, scope_for(tenant, session), request.checked(route, messages, call, options))
        return routed


class Routing(Deciding):
    def route(
        self,
        route: str,
        messages: Sequence[object],
        call: Call[T],
        *,
        tenant: str = "default",
        session: str | None = None,
        **options: Unpack[Options],
    ) -> T:
        """As `Context.route`, but not a step. Give each conversation a `session`."""
        scope, checked = scope_for(tenant, session), request.checked(route, messages, call, options)
        aside = self._started()
        routed: T = aside.run(_route(aside.deciding, scope, checked))
        return routed


async def _route(client: AsyncDeciding, scope: Scope, checked: request.Request) -> Any:
    from runlane.routing import router
    from runlane.routing.client_host import ClientHost

    return (await router.route(ClientHost(client._database, client._service(), scope), checked)).value
