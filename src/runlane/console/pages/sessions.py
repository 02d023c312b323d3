"""Sessions, each with the front of its line."""

from fastapi import APIRouter, Response

from runlane.console.rendering import link
from runlane.console.visit import Visit
from runlane.ledger.reading import lines as ledger
from runlane.schemas import checks

router = APIRouter()

PAGE = 40


@router.get("/sessions")
async def sessions(visit: Visit, name: str = "", paused: bool = False, after: str = "") -> Response:
    """Pages go by name. Within one, the paused and the longest lines come first."""
    checks.text(after, "after", limit=checks.MAX_NAME)
    if name:
        names = [checks.name(name, "The session's name")]
    elif paused:
        names = await visit.read(ledger.paused(visit.tenant, after=after, limit=PAGE + 1))
    else:
        names = [session.name for session in await visit.client.sessions(after=after or None, limit=PAGE + 1)]
    lines = await visit.read(ledger.lines(visit.tenant, names[:PAGE]))
    return visit.page(
        "sessions",
        lines=sorted(lines, key=lambda line: (not line["paused_at"], -line["size"], line["name"])),
        name=name,
        paused=paused,
        most=ledger.MOST_COUNTED,
        first=after and link("/sessions", paused=paused),
        next=names[PAGE:] and link("/sessions", paused=paused, after=names[PAGE - 1]),
    )


@router.post("/sessions/pause")
async def pause(visit: Visit) -> Response:
    await visit.client.pause(name := visit.stored_name("session"))
    return visit.done(f"Paused “{name}”. An attempt that is running goes on.")


@router.post("/sessions/resume")
async def resume(visit: Visit) -> Response:
    await visit.client.resume(name := visit.stored_name("session"))
    return visit.done(f"Resumed “{name}”.")
