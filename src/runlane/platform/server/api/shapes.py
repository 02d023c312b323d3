"""What the routes share: pages and their cursors, and the options of a new task."""

import base64
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from fastapi import Header, Query
from pydantic import BaseModel, Field, PlainValidator, StrictFloat, StrictInt, TypeAdapter
from pydantic_core import to_json

from runlane.platform.server.access import Caller
from runlane.platform.server.query import check_tenant
from runlane.schemas import checks, fields
from runlane.schemas.errors import InvalidInput, RunlaneError
from runlane.schemas.fields import Name, Priority, Queue, checked
from runlane.schemas.limits import BudgetLimits
from runlane.schemas.options import Budget, NewTask, OnFailure
from runlane.schemas.spec import SUBJECT, Spec

T = TypeVar("T")

Limit = Annotated[int, Query(ge=1, le=1000, description="The most items in a page.")]
Cursor = Annotated[str | None, Query(max_length=4096, description="The `next` of the page before.")]
IdempotencyKey = Annotated[
    str | None, Header(description="A repeat with the same key does nothing more, or is 409 if it differs.")
]

Id = Annotated[str, checked(lambda value, field: checks.identifier(value, "id"))]
BY_ID: TypeAdapter[str] = TypeAdapter(Id)
BY_NAME: TypeAdapter[str] = TypeAdapter(Name)
BY_TIME: TypeAdapter[tuple[datetime, str]] = TypeAdapter(tuple[fields.Moment, Id])
BY_SLOT: TypeAdapter[tuple[datetime, int]] = TypeAdapter(tuple[fields.Moment, int])


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `cursor` for the next page. Null on the last.")


def page(found: Sequence[T], limit: int, key: Callable[[T], object]) -> Page[T]:
    """`found` was read with `limit + 1`, which shows whether more follow."""
    cursor = base64.urlsafe_b64encode(to_json(key(found[limit - 1]))).decode() if len(found) > limit else None
    return Page(items=list(found[:limit]), next=cursor and cursor.rstrip("="))


def position(cursor: str | None, key: TypeAdapter[T]) -> T | None:
    try:
        return key.validate_json(base64.urlsafe_b64decode(cursor + "==")) if cursor else None
    except (ValueError, RunlaneError):
        raise InvalidInput("cursor must be the `next` of an earlier page of this list.") from None


def _when(value: object) -> datetime | float:
    return checks.seconds(value, SUBJECT) if isinstance(value, (int, float)) else fields.moment(value, SUBJECT)


When = Annotated[
    datetime | float,
    PlainValidator(_when, json_schema_input_type=datetime | StrictInt | StrictFloat),
    Field(description="A time with its zone, or seconds from now."),
]


class BudgetBody(BudgetLimits):
    on_exhausted: Literal["fail", "ask"] = "fail"

    def budget(self) -> Budget:
        return Budget(**dict(self))


class InTenant(Spec):
    tenant: Name | None = Field(default=None, description="If given, it must be the token's own.")

    def options(self, caller: Caller, *left_out: str) -> dict[str, Any]:
        check_tenant(self.tenant, caller.account.tenant)
        given = {name: value for name, value in self if name not in ("tenant", *left_out)}
        return {name: value.budget() if isinstance(value, BudgetBody) else value for name, value in given.items()}


class TaskOptions(InTenant):
    name: Name
    queue: Queue | None = None
    priority: Priority = 0
    run_at: When | None = None
    deadline: When | None = None
    budget: BudgetBody | None = None
    on_failure: OnFailure = "continue"


def key_of(header: str | None) -> str | None:
    return None if header is None else checks.name(header, "Idempotency-Key")


def new_task(options: dict[str, Any], key: str | None = None) -> NewTask:
    if key is not None:
        if options.get("key") not in (None, key):
            raise InvalidInput("key differs from the Idempotency-Key header. Give one of them.")
        options["key"] = key_of(key)
    return NewTask(**options)
