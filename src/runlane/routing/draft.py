"""A receipt while its route runs. Each of its writes holds the whole of it."""

from decimal import Decimal
from typing import Any

from runlane.ledger.ops import Row
from runlane.routing import questions
from runlane.routing.receipts import Candidate, Receipt, Status
from runlane.routing.request import Use, total
from runlane.routing.situation import Keys, Situation, Standing
from runlane.routing.specs import Strategy
from runlane.routing.strategies import CATALOGUE, Placement, Seat
from runlane.schemas.ids import new_id


class Draft:
    def __init__(self, situation: Situation, placement: Placement, keys: Keys, replies: int, **about: Any) -> None:
        self.id = new_id()
        self.candidates: list[Candidate] = []
        self.is_stored = False
        self._situation = situation
        self._placement = placement
        self._keys = keys
        self._replies = replies
        self._about = about
        self._revision = 0

    def note(self, seat: Seat, outcome: Any, why: str | None = None, use: Use | None = None, **facts: Any) -> Candidate:
        """Adds a candidate, or completes the one that is under way."""
        if self.candidates and self.candidates[-1].outcome == "unfinished":
            self.candidates.pop()
        if use:
            facts |= use._asdict()
        elif outcome != "skipped" and self._situation.models[seat.model].free:
            facts["cost"] = Decimal(0)
        self.candidates.append(Candidate(**seat._asdict(), outcome=outcome, why=why, **facts))
        return self.candidates[-1]

    @property
    def calls(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.outcome != "skipped"]

    def entry(self, status: Status) -> Row:
        self._revision += 1
        standing = self._standing() if status == "answered" else self._placement.standing
        unknown_cost = any(call.cost is None for call in self.calls if may_be_billed(call))
        entry = {
            "revision": self._revision,
            "conversation": self._keys.conversation,
            "message": self._keys.message,
            "standing": standing._asdict(),
            "unknown_cost": unknown_cost,
            "record": self._receipt(status, standing, unknown_cost).model_dump(mode="json", exclude_none=True),
        }
        if status == "answered" and self._keys.request:
            entry["answer"] = self._keys.request
        if not self.is_stored and self._placement.decided:
            entry["decided"] = self._placement.decided
        if not self.is_stored and self._placement.turn is None and self._placement.why.previous:
            entry["rates"] = self._keys.message_before
        return entry

    def _relayed(self, call: Candidate) -> bool:
        began = self._placement.standing
        return began.relayed or (call.group != began.group and began.group != CATALOGUE)

    def _standing(self) -> Standing:
        began, call = self._placement.standing, self.calls[-1]
        stage, first = (began.stage, began.first) if call.model == began.model else (self.id, self._replies)
        return Standing(call.group, self._relayed(call), call.model, stage, first, self._replies)

    def _receipt(self, status: Status, standing: Standing, unknown_cost: bool) -> Receipt:
        route, why, calls = self._situation.route, self._placement.why, self.calls
        ran: dict[str, Any] = {"group": standing.group, "relayed": standing.relayed}
        if calls:
            call, model = calls[-1], self._situation.models[calls[-1].model]
            ran = {"model": call.model, "model_name": model.name or call.model, "reasoning": model.reasoning}
            ran |= {"group": call.group, "position": call.position, "relayed": self._relayed(call)}
        use: dict[str, Any] = {field: total(getattr(call, field) for call in calls) for field in Use._fields}
        if use["input_tokens"] and use["cache_read_tokens"] is not None:
            use["cache_hit_rate"] = use["cache_read_tokens"] / use["input_tokens"]
        if unknown_cost:
            use["cost"] = None
        is_rated = route.strategy in (Strategy.DIFFICULTY, Strategy.BRANCHES)
        return Receipt(
            **dict(why),
            **self._about,
            **ran,
            id=self.id,
            route_version=self._situation.version,
            strategy=route.strategy.value,
            turn=self._placement.turn or self.id,
            stage=standing.stage or self.id,
            status=status,
            candidates=self.candidates,
            **use,
            rubric=questions.rating(route, why.category).version if is_rated else None,
        )


def may_be_billed(call: Candidate) -> bool:
    """A call that failed and reported nothing is taken as not billed. One that never answered may well be."""
    return call.outcome != "failed" or call.input_tokens is not None
