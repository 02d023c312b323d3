"""Routes for sessions."""

from fastapi import APIRouter

from runlane.schemas.records import Session
from runlane.server.access import Admin, Viewer
from runlane.server.api.paging import BY_NAME, Cursor, Limit, Page, page, position

router = APIRouter(prefix="/sessions", tags=["sessions"])


@router.get("")
async def list_sessions(caller: Viewer, cursor: Cursor = None, limit: Limit = 100) -> Page[Session]:
    """Those that are paused or have a task in line, by name. `unfinished` is counted up to 1,000."""
    found = await caller.client.sessions(after=position(cursor, BY_NAME), limit=limit + 1)
    return page(found, limit, lambda session: session.name)


@router.post("/{session:text}/pause", status_code=204)
async def pause_session(caller: Admin, session: str) -> None:
    """Starts no further attempt in the session. One that is running goes on."""
    await caller.client.pause(session)


@router.post("/{session:text}/resume", status_code=204)
async def resume_session(caller: Admin, session: str) -> None:
    await caller.client.resume(session)
