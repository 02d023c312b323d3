"""A conversation's earlier turns, by tenant, user and session. Each turn is stored once, with its task, and whole."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelRequest, SystemPromptPart

from runlane.agents import queries as ledger
from runlane.agents.folding import unnumbered
from runlane.agents.scope import Scope
from runlane.agents.storing import dumped
from runlane.decisions import durable as deciding
from runlane.ledger.ops import Op
from runlane.workers import extension, waits
from runlane.workers.journal import Journal
from runlane.workers.replay.operations import Operation

MOST_TURNS = 100

_MESSAGES_IN_A_ROW = 8  # so that a long turn never meets the limit on one value


class History:
    def __init__(self, scope: Scope, user: str | None) -> None:
        self._scope = scope
        self._conversation = waits.digest_of([scope.ctx.session, user])[:32]

    async def load(self) -> list[ModelMessage]:
        """A session runs one task at a time, so every attempt reads the same turns."""
        journal = self._scope.journal
        texts = await journal.ask(partial(self._texts, journal))
        return [message for text in texts for message in ModelMessagesTypeAdapter.validate_python(json.loads(text))]

    async def save(self, turn: Sequence[ModelMessage]) -> None:
        messages = [_to_keep(message) for message in turn]
        for first in range(0, len(messages), _MESSAGES_IN_A_ROW):
            part = messages[first : first + _MESSAGES_IN_A_ROW]
            await extension.perform(self._scope.ctx, ledger.HISTORY, self._conversation, _store, part)

    def _texts(self, journal: Journal) -> Op[list[str]]:
        texts = []
        for stored in (yield from ledger.history(journal.claim, self._conversation, MOST_TURNS)):
            texts.append((yield from journal.runtime.payloads.fetch(stored)))
        return texts


async def _store(journal: Journal, operation: Operation, messages: Sequence[ModelMessage]) -> None:
    if not await journal.replay(operation):
        await deciding.store(journal, operation, dumped(messages), [])


def _to_keep(message: ModelMessage) -> ModelMessage:
    """Without instructions, which are the agent's and not the conversation's: the next turn brings its own."""
    if not isinstance(message, ModelRequest):
        return replace(message, metadata=unnumbered(message))
    parts = [part for part in message.parts if not isinstance(part, SystemPromptPart)]
    return replace(message, parts=parts, instructions=None)
