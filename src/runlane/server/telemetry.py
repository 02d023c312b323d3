"""`/metrics`, and how a request joins its caller's trace."""

from typing import TYPE_CHECKING

from fastapi import FastAPI, Request, Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from runlane.ledger.metrics import metrics
from runlane.server import exposition
from runlane.server.access import Viewer, ledger_of
from runlane.telemetry import tracing

if TYPE_CHECKING:
    from fastapi.telemetry import TelemetryConfig

_OPERATORS = "runlane"  # the tenant that holds every tenant's notices
_POLLED = ("/healthz", "/readyz", "/metrics", "/static/")


def _is_untraced(scope: Scope) -> bool:
    """A request's span holds its query, and a sign-in link's is a secret."""
    return bool(scope["path"].startswith(_POLLED) or b"token=" in scope.get("query_string", b""))


# FastAPI makes the requests' spans. Its log records would quote the bodies that fail validation.
OF_REQUESTS: "TelemetryConfig" = {"operation_spans": False, "logs": False, "exclude": _is_untraced}


class _CallersContext:
    """A server that does not trace still passes `traceparent` on, to workers that may."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get("traceparent") if scope["type"] == "http" else None
        with tracing.within(given if given and not tracing.is_on() else None):
            await self._app(scope, receive, send)


def mount(app: FastAPI) -> None:
    app.add_middleware(_CallersContext)
    app.get("/metrics", include_in_schema=False)(scrape)


async def scrape(request: Request, caller: Viewer) -> Response:
    tenant = caller.account.tenant
    figures = await ledger_of(request).run(metrics.figures(None if tenant == _OPERATORS else tenant))
    return Response(exposition.render(figures), media_type=exposition.CONTENT_TYPE)
