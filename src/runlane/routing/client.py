"""Routing outside a task: the same routes and receipts, with no replay and no budget. It is loaded on first use."""

import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar, Unpack

from runlane.decisions.client import AsyncDeciding, Deciding, blocking, scope_for
from runlane.ledger.ops import Op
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
        from runlane.routing import router
        from runlane.routing.host import Host

        host = Host(scope_for(tenant, session), self._read, self._service().current, _start_thread)
        routed: T = (await router.route(host, request.checked(route, messages, call, options))).value
        return routed

    def _read(self, operation: Callable[[], Op[T]]) -> Awaitable[T]:
        return self._database.run(operation())


class Routing(Deciding):
    _async_type = AsyncRouting

    route = blocking(AsyncRouting.route)


def _start_thread(job: Callable[[], None]) -> None:
    threading.Thread(target=job, name="runlane-model-call", daemon=True).start()
