"""Who is calling, and whether the role and the ids in the path are theirs. Each request asks the ledger anew."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from runlane.accounts import operations as accounts
from runlane.accounts.models import Account
from runlane.ledger.access import Operation, P, Scope
from runlane.ledger.connections.database import AsyncDatabase
from runlane.ledger.ops import Op, T
from runlane.schemas.roles import Role
from runlane.server import query
from runlane.server.problems import Problem

OWNED: Mapping[str, str] = {
    "task_id": "task",
    "approval_id": "approval",
    "schedule_id": "schedule",
    "goal_id": "goal",
    "decision_id": "decision",
    "receipt_id": "receipt",
}
"""Path parameters that name something which must be the caller's tenant's."""

LOCAL = frozenset({"session", "name", "key", "slot", "version_id", "point", "route", "path"})
"""Those that mean nothing outside the caller's tenant or an owned id."""

_MAY_BE_NEW = ("PUT", "schedule_id")  # so it is checked as it is written
_SCHEME = HTTPBearer(auto_error=False, scheme_name="token", description="From `runlane tokens create`.")


@dataclass(frozen=True)
class Caller:
    account: Account
    token_id: str
    scope: Scope
    database: AsyncDatabase

    async def do(self, operation: Operation[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs the operation under its rule."""
        return await self.run(self.scope.guarded(operation, *args, **kwargs))

    async def run(self, op: Op[T]) -> T:
        """Checks nothing."""
        return await self.database.run(op)

    async def require(self, kind: str, id: str, role: Role = Role.VIEWER) -> None:
        self.scope.needs(role)
        await self.run(self.scope.require(kind, id))

    def may(self, role: Role) -> bool:
        return self.scope.may(role)


def ledger_of(request: Request) -> AsyncDatabase:
    database: AsyncDatabase = request.app.state.database
    return database


def refused_token() -> Problem:
    detail = "The token is unknown, expired or revoked, or its account is disabled."
    return Problem(401, detail, {"WWW-Authenticate": 'Bearer error="invalid_token"'})


async def admit(request: Request, token: str | None, role: Role) -> Caller:
    """For the console, whose token comes from a cookie or a form."""
    return await _authorise(request, await _authenticate(request, token), role)


async def bearer(request: Request) -> Caller:
    """The middleware asks first and the route again, so the answer is kept with the request."""
    if not hasattr(request.state, "bearer"):
        given = await _SCHEME(request)
        request.state.bearer = await _authenticate(request, given.credentials if given else None)
    caller: Caller = request.state.bearer
    return caller


async def _authenticate(request: Request, token: str | None) -> Caller:
    if not token:
        detail = "Send the header Authorization: Bearer TOKEN. `runlane tokens create` makes a token."
        raise Problem(401, detail, {"WWW-Authenticate": "Bearer"})
    database = ledger_of(request)
    if (found := await database.run(accounts.bearer(token))) is None:
        raise refused_token()
    account, token_id = found
    return Caller(account, token_id, Scope(account), database)


async def _authorise(request: Request, caller: Caller, role: Role) -> Caller:
    caller.scope.needs(role)
    for name, value in request.path_params.items():
        if name not in LOCAL and (request.method, name) != _MAY_BE_NEW:
            # A name in neither table fails here, so a new route cannot go unchecked.
            await caller.require(OWNED[name], value)
    return caller


def bearer_with(role: Role) -> Callable[..., Awaitable[Caller]]:
    async def caller(request: Request, _described: Annotated[object, Depends(_SCHEME)]) -> Caller:
        request.state.admitted = admitted = await _authorise(request, await bearer(request), role)
        query.check(request, admitted.account.tenant)
        return admitted

    return caller


async def _admitted(request: Request) -> Caller:
    caller: Caller = request.state.admitted
    return caller


Viewer = Annotated[Caller, Depends(bearer_with(Role.VIEWER))]
Admitted = Annotated[Caller, Depends(_admitted)]
"""The caller of a route over an operation, whose role has been checked. It fails in any other route."""
