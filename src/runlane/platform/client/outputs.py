"""The clients' operations on what a task puts out as it runs: artifacts and events."""

from typing import Any

from runlane.ledger.access import Scope, allow
from runlane.ledger.ops import Op, Pause
from runlane.ledger.reading import outputs as reads
from runlane.ledger.reading import tasks as task_reads
from runlane.relay import payloads
from runlane.schemas import checks
from runlane.schemas.records import Artifact, task_id
from runlane.schemas.roles import Role

_PAGE = 500
_POLL_SECONDS = 0.1


@allow(Role.VIEWER, "task")
def artifacts(self: Scope, /, id: str) -> Op[list[Artifact]]:
    return reads.artifacts(task_id(id))


@allow(Role.VIEWER, "task")
def artifact(self: Scope, /, id: str, name: str) -> Op[bytes | str]:
    """An artifact's content, as the bytes or the text that was stored."""
    row = yield from reads.artifact(task_id(id), checks.name(name, "name"))
    content: bytes = (yield from payloads.configured().get(row["payload_ref"])) if row["payload_ref"] else row["data"]
    return content.decode() if row["is_text"] else content


class EventStream:
    def __init__(self, id: str, after: int) -> None:
        self.ended = False
        self._id = task_id(id)
        self._to_skip = checks.integer(after, "after", least=0)
        self.position = 0

    def more(self) -> Op[list[Any]]:
        """As `page`, but pauses when there is nothing new."""
        events = yield from self.page()
        if not events and not self.ended:
            yield Pause(_POLL_SECONDS)
        return events

    def page(self) -> Op[list[Any]]:
        _, final = yield from task_reads.standing(self._id)  # first, so that no event can follow the last page
        page = yield from reads.events(self._id, after_position=self.position, skip=self._to_skip, limit=_PAGE)
        self.ended = final and len(page) < _PAGE
        if page:
            self.position, self._to_skip = page[-1][0], 0
        elif self._to_skip and not final:  # pass over those that there are, so that `position` says what is new
            passed, self.position = yield from reads.event_count(self._id, self.position, at_most=self._to_skip)
            self._to_skip -= passed
        return [event for _, event in page]
