"""What the ledger knows when a call is to be routed: the route, its models, and this conversation's earlier calls."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import TypeAdapter

from runlane.decisions.decision import Scope
from runlane.ledger.ops import Op, Row, call, select
from runlane.routing.conversation import Conversation, Turn
from runlane.routing.receipts import Receipt
from runlane.routing.request import Request
from runlane.routing.specs import ModelSpec, RouteSpec
from runlane.schemas.errors import InvalidInput, suggestion
from runlane.schemas.ids import new_id
from runlane.schemas.redaction import redact
from runlane.schemas.values import to_json

_DIGESTED = 2000  # characters from each end of a message
_ANSWERED = """
SELECT conversation, message FROM (
    SELECT * FROM runlane.receipt WHERE answer = %(request)s ORDER BY position DESC LIMIT 1) latest
WHERE NOT EXISTS (SELECT FROM runlane.receipt r WHERE r.answer = %(request)s AND r.conversation <> latest.conversation)
"""


class Keys(NamedTuple):
    """Digests, by which a call finds its turn and the one before however the caller trims its history."""

    conversation: str
    message: str
    message_before: str | None
    request: str | None = None
    """With no session or task, how the next call knows this one."""


class Standing(NamedTuple):
    """Where a turn stands: the group that its next call starts in, and the stage that is under way, if one is."""

    group: str
    relayed: bool = False
    model: str | None = None
    stage: str | None = None
    first: int = 0
    """How many replies the turn had at the stage's first call."""
    last: int = 0


class Earlier(NamedTuple):
    receipt: Receipt
    standing: Standing


class Cooldown(NamedTuple):
    failures: int = 0
    seconds: float = 0
    asked_seconds: float = 0


@dataclass
class Situation:
    route: RouteSpec
    version: int
    models: dict[str, ModelSpec]
    cooldowns: dict[str, Cooldown]
    policies: int
    """The revision of the decision policies."""
    shortfall: Row | None
    """Why the budget lets no call start."""
    limited: set[str]
    """Which of `tokens` and `cost` a budget limits."""
    same: Earlier | None
    """The latest call of this turn."""
    before: Earlier | None
    """The latest call that was answered in the turn before."""
    before_is_last: bool
    """No call of the conversation has been answered since."""

    def cooldown(self, model: str) -> Cooldown:
        return self.cooldowns.get(model, Cooldown())


_SITUATION = TypeAdapter(Situation)


def keys_of(route: str, scope: Scope, conversation: Conversation) -> Keys:
    """A conversation is a session's, or else a task's."""
    turns = conversation.turns
    owner = ["session", scope.session] if scope.session else ["task", scope.task_id]
    whole = digest(scope.tenant, route, owner)
    before = digest(whole, _gist(turns[-2].user)) if len(turns) > 1 else None
    return Keys(whole, digest(whole, _gist(turns[-1].user)), before)


def keys_by_history(route: str, scope: Scope, conversation: Conversation) -> Op[Keys]:
    """A request follows the call whose messages it repeats. If several conversations had those, it begins its own."""
    outline, at = conversation.outline, conversation.before_answer
    whole, latest, turns_since = new_id(), None, sum(isinstance(it, str) for it in outline[at:])
    if at and turns_since <= 1:
        for row in (yield from select(_ANSWERED, request=_digest_of_request(route, scope, outline[:at]))):
            whole, latest = row["conversation"], row["message"]
    keys = keys_after(whole, latest, is_new_turn=not conversation.current.replies)
    return keys._replace(request=_digest_of_request(route, scope, outline))


def _digest_of_request(route: str, scope: Scope, outline: Sequence[str | list[object]]) -> str:
    asked = [it for it in outline if isinstance(it, str)] or [""]
    shape = [len(it) if isinstance(it, str) else it for it in outline]
    return digest(scope.tenant, route, "request", _gist(asked[0]), _gist(asked[-1]), shape)


def keys_after(whole: str, latest: str | None, *, is_new_turn: bool) -> Keys:
    """For a request that is known to follow a call of the `latest` turn, or to begin its conversation."""
    return Keys(whole, latest, None) if latest and not is_new_turn else Keys(whole, new_id(), latest)


def digest_of_answer(route: str, scope: Scope, turns: Sequence[Turn], answer: str) -> str:
    """`turns` end with the one that it was given in."""
    asked = _gist(turns[0].user), [len(turn.user) for turn in turns], _gist(turns[-1].user)
    return digest(scope.tenant, route, asked, _gist(answer))


def look(request: Request, scope: Scope, step: str | None, keys: Keys, *, continues: bool) -> Op[Situation]:
    found = yield from call(
        "look_at_route",
        of_route=request.route,
        original=request.original,
        of_task=scope.task_id,
        of_step=step,
        of_conversation=keys.conversation,
        of_message=keys.message,
        continues=continues,
        message_before=keys.message_before,
    )
    if "routes" in found:
        advice = suggestion(request.route, found["routes"]) or " Declare it under routes, and run `runlane apply`."
        raise InvalidInput(f"There is no route {request.route!r}.{advice}")
    return parsed(found, continues=continues)


def parsed(found: Row, *, continues: bool) -> Situation:
    situation = _SITUATION.validate_python(found)
    if situation.same and not continues and situation.same.receipt.status == "answered":
        situation.same = None  # a retry from this step asks anew
    return situation


def _gist(message: str) -> list[object]:
    """Redacted, so that the digest cannot be used to guess a short secret."""
    ends = [message[:_DIGESTED], message[_DIGESTED:][-_DIGESTED:]]
    return [*redact(ends), max(len(message), 2 * _DIGESTED)]


def digest(*parts: object) -> str:
    return hashlib.sha256(to_json(parts).encode()).hexdigest()[:32]
