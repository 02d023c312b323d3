"""Routing outside a task: the same routes and receipts, with no replay and no budget. It is loaded on first use."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar, Unpack

from runlane.decisions.client import AsyncDeciding, Deciding, blocking, scope_for
from runlane.routing.request import Call, Options, Request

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
        """As `Context.route`, but not a step. With no `session`, a conversation is known by its messages."""
        from runlane.routing import router

        run, decisions = self._database.run, self._service().current
        host = router.Host(scope_for(tenant, session), lambda operation: run(operation()), decisions, _start_thread)
        routed: T = (await router.route(host, Request(route, messages, call, options))).value
        return routed


class Routing(Deciding):
    _async_type = AsyncRouting

    route = blocking(AsyncRouting.route)


def _start_thread(job: Callable[[], None]) -> None:
    threading.Thread(target=job, name="runlane-model-call", daemon=True).start()
