"""The routes under /api/v1. Each parses and shapes, and leaves the rules to its operation."""

from typing import Any

from fastapi import FastAPI

from runlane.accounts.models import Account
from runlane.server.access import Viewer
from runlane.server.api import approvals, decisions, goals, receipts, reviews, schedules, sessions, streams, tasks
from runlane.server.paths import PREFIX
from runlane.server.problems import MEDIA_TYPE, ProblemDetails

_PROBLEM = {"content": {MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}}}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "Refused. A 429 has Retry-After.", **_PROBLEM},
    "5XX": {"description": "Unavailable, or failed.", **_PROBLEM},
}


def mount(app: FastAPI) -> None:
    app.get(f"{PREFIX}/account", tags=["account"], responses=PROBLEMS)(get_account)
    for module in (tasks, streams, sessions, approvals, reviews, schedules, decisions, receipts, goals):
        app.include_router(module.routes.router, prefix=PREFIX, responses=PROBLEMS)


async def get_account(caller: Viewer) -> Account:
    """The account that the token belongs to."""
    return caller.account
