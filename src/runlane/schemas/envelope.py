"""The message that tells a worker to look at a task. It holds pointers and limits, never a body."""

from pydantic import BaseModel, ConfigDict


class Envelope(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    task_id: str
    session_id: str | None
    attempt: int
    tenant: str
    deadline_ms: int | None = None
    budget: dict[str, str] | None = None
    idempotency_key: str
    traceparent: str | None = None
    payload_ref: str | None = None
