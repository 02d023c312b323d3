"""Pauses and resumes a session by hand."""

from runlane.ledger.ops import Op, call


def pause(tenant: str, session: str) -> Op[None]:
    yield from call("pause_session", of_tenant=tenant, session_name=session, reason="it was paused by hand")


def resume(tenant: str, session: str) -> Op[None]:
    yield from call("resume_session", of_tenant=tenant, session_name=session)
