"""The message that tells a worker to look at a task. It holds pointers and limits, never a body."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

_UUID = "^[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}$"


class Envelope(BaseModel):
    """A worker acts on `task_id` and `attempt` alone, and reads everything else from the ledger."""

    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)

    task_id: Annotated[str, Field(pattern=_UUID)]
    session_id: str | None
    attempt: Annotated[int, Field(ge=1, lt=2**31)]
    tenant: str
    deadline_ms: int | None = None
    """Since the Unix epoch."""
    budget: dict[str, str] | None = None
    idempotency_key: str
    traceparent: str | None = None
    payload_ref: str | None = None
    """The key of the arguments in the payload store. None if they are in the ledger."""
