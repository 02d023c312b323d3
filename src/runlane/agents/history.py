"""A conversation's earlier turns, by tenant, user and session. Each turn is stored once, with its task, and whole.

A turn that is cancelled or fails stores nothing as it ends. So each turn notes its prompt and its actions as it goes,
and the next one finds out from the journal what became of those.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from runlane.agents.durability import as_payload
from runlane.agents.folding import number_of, unnumbered
from runlane.agents.scope import dumped
from runlane.agents.view import MOST_TURNS, TURN, Summary
from runlane.decisions import durable as deciding
from runlane.ledger.ops import Op, Query, Row
from runlane.schemas.values import storable
from runlane.workers import extension, waits
from runlane.workers.context import Context
from runlane.workers.journal import Journal
from runlane.workers.replay.operations import Operation

_MESSAGES_IN_A_ROW = 8  # so that a long turn never meets the limit on one value

# The entries of the latest other turns, oldest first, and for an action the step that made it. Their names start with
# the conversation's: alone for messages, or followed by `prompt`, `summary`, or `action` and the name of its step.
_TURNS = """
WITH turn AS MATERIALIZED (
    SELECT s.task_id, max(s.position) AS position
    FROM unnest(ARRAY[%(conversation)s, %(conversation)s || ' prompt']) AS wanted (name), LATERAL (
        SELECT s.task_id, s.position FROM runlane.step s
        WHERE (s.kind = 'history' AND s.occurrence = 1) IS TRUE AND s.tenant = %(tenant)s AND s.task_id <> %(task)s
          AND runlane.hashed(s.name) = runlane.hashed(wanted.name) AND (s.name = wanted.name AND s.voided = 0) IS TRUE
        ORDER BY s.position DESC LIMIT %(turns)s) s
    GROUP BY s.task_id ORDER BY position DESC LIMIT %(turns)s)
SELECT turn.position, t.state, split_part(s.name, ' ', 2) AS what, s.value::text,
    made.status, made.value::text AS result
FROM turn CROSS JOIN LATERAL (SELECT id, state FROM runlane.task_row WHERE id = turn.task_id OFFSET 0) t
CROSS JOIN LATERAL (SELECT * FROM runlane.step WHERE task_id = t.id AND kind = 'history' OFFSET 0) s
LEFT JOIN LATERAL runlane.stored_call(t.id, 'step', substring(s.name FROM '^\\w+ action (.*)'), 1) made ON true
WHERE s.voided = 0 AND starts_with(s.name, %(conversation)s) ORDER BY turn.position, s.position
"""


@dataclass
class Past:
    messages: list[ModelMessage] = field(default_factory=list)
    summary: Summary = field(default_factory=Summary)
    """Of what came before the messages."""


class Conversation:
    def __init__(self, ctx: Context, user: str | None) -> None:
        self._ctx = ctx
        self._name = waits.digest_of([ctx.session, user])[:32]

    async def load(self) -> Past:
        """A session runs one task at a time, so attempts read the same turns, unless one is a retry by hand."""
        return await extension.query(self._ctx, self._load)

    async def note_prompt(self, prompt: str) -> None:
        """Once a model has replied to it. One that models refuse would have them refuse every later turn too."""
        await self._store(" prompt", prompt)

    async def note_action(self, step: str, call: ToolCallPart, is_effect: bool, is_screened: bool) -> None:
        """Before the call is made. The result of one that `is_screened` may be withheld, so it is never passed on."""
        action = {"tool": call.tool_name, "arguments": call.args_as_json_str(), "id": waits.digest_of(step)[:20]}
        await self._store(f" action {step}", action | {"is_effect": is_effect, "is_screened": is_screened})

    async def keep(self, summary: Summary) -> None:
        await self._store(" summary", asdict(summary))

    async def save(self, turn: Sequence[ModelMessage]) -> None:
        for first in range(0, len(turn), _MESSAGES_IN_A_ROW):
            await self._store("", dumped(list(map(_to_keep, turn[first : first + _MESSAGES_IN_A_ROW]))))

    async def _store(self, what: str, value: object) -> None:
        async def store(journal: Journal, operation: Operation) -> None:
            if not await journal.replay(operation):
                await deciding.store(journal, operation, storable(value), [])

        await extension.perform(self._ctx, "history", self._name + what, store)

    def _load(self) -> Op[Past]:
        ctx, past = self._ctx, Past()
        params = {"tenant": ctx.tenant, "task": ctx.task_id, "conversation": self._name, "turns": MOST_TURNS}
        rows = yield Query(_TURNS, params)
        if summaries := [row for row in rows if row["what"] == "summary"]:
            past.summary = replace(Summary(**(yield from self._fetch(summaries[-1]["value"]))), rounds=0, kept=[])
        for position, entries in groupby(rows, lambda row: row["position"]):
            if position > past.summary.through:
                past.messages += (_marked(message, position) for message in (yield from self._turn(list(entries))))
        return past

    def _turn(self, rows: Sequence[Row]) -> Op[list[ModelMessage]]:
        stored: dict[str, list[Any]] = {"": [], "prompt": [], "summary": [], "action": []}
        for row in rows:
            if row["what"] or row["state"] == "succeeded":
                stored[row["what"]].append((yield from self._fetch(row["value"])))
        messages = ModelMessagesTypeAdapter.validate_python([message for part in stored[""] for message in part])
        told = {(it.tool_name, it.args_as_json_str()) for m in messages if m.kind == "response" for it in m.tool_calls}
        made = []
        for action, row in zip(stored["action"], (row for row in rows if row["what"] == "action"), strict=True):
            if (action["tool"], action["arguments"]) not in told and (row["status"] or not action["is_effect"]):
                made.append(_as_made(action, row["status"], row["result"] and (yield from self._fetch(row["result"]))))
        # A task that has succeeded may also have caught the failure of one agent, and gone on with another.
        unanswered = _unanswered(stored["prompt"][0], made, rows[0]["state"]) if stored["prompt"] else []
        summarised = stored["summary"][-1]["rounds"] if stored["summary"] else 0
        return [*(unanswered if made or not messages else ()), *_after_round(summarised, messages)]

    def _fetch(self, value: str) -> Op[Any]:
        return json.loads((yield from extension.journal_of(self._ctx).runtime.payloads.fetch(value)))


def _as_made(action: Row, status: str | None, stored: object) -> tuple[ToolCallPart, ToolReturnPart]:
    call = ToolCallPart(action["tool"], action["arguments"], f"call_{action['id']}")
    result = ToolReturnPart(call.tool_name, "It failed.", call.tool_call_id, outcome="failed")
    if status in (None, "unknown", "unfinished"):
        result.content, result.outcome = "It was interrupted, and may or may not have happened.", "interrupted"
    elif status == "done" and "result" in (payload := as_payload(stored)):
        result.content, result.outcome = "It was done." if action["is_screened"] else payload["result"], "success"
    return call, result


def _unanswered(prompt: str, made: Sequence[tuple[ToolCallPart, ToolReturnPart]], state: str) -> list[ModelMessage]:
    actions: list[ModelMessage] = [
        it for call, result in made for it in (ModelResponse([call]), ModelRequest([result]))
    ]
    how = "was cancelled" if state == "cancelled" else "failed"
    closing = f"[No answer was given, since the turn {how}. Any actions that it took are above.]"
    return [ModelRequest([UserPromptPart(prompt)]), *actions, ModelResponse([TextPart(closing)])]


def _after_round(number: int, messages: list[ModelMessage]) -> list[ModelMessage]:
    """The turn, without the rounds that it has summarised itself."""
    later = (place for place, message in enumerate(messages) if number_of(message) > number)
    return [*messages[:1], *messages[next(later, 1) :]] if number else messages


def _marked(message: ModelMessage, position: int) -> ModelMessage:
    return replace(message, metadata=unnumbered(message) | {TURN: position}) if message.kind == "response" else message


def _to_keep(message: ModelMessage) -> ModelMessage:
    """Without instructions, which are the agent's and not the conversation's: the next turn brings its own."""
    if not isinstance(message, ModelRequest):
        return message
    parts = [part for part in message.parts if not isinstance(part, SystemPromptPart)]
    return replace(message, parts=parts, instructions=None)
