"""One agent's share of its task's journal.

pydantic-ai moves between asyncio tasks as it likes, so nothing here relies on the journal's own numbering. Every
operation gets a name of its own, from a label that is only ever used in sequence.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from pydantic_ai.exceptions import AgentRunError, ModelAPIError, UserError
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter

from runlane.agents.interface import Incomplete
from runlane.routing.failures import is_overload
from runlane.schemas.options import Retry
from runlane.schemas.runs import Key
from runlane.schemas.values import printable, storable
from runlane.schemas.waits import WAITS
from runlane.workers import extension, waits
from runlane.workers.context import Context
from runlane.workers.journal import Journal
from runlane.workers.replay.operations import Operation, enclosing, path_of
from runlane.workers.replay.retries import PersistentRetry

ONCE = Retry(attempts=1)

_LONGEST_PREFIX = 40
_LONGEST_LABEL = 110


class Scope:
    write: Callable[[str], None] | None = None
    """Takes the text of the model request that is under way, if that is to be shown."""

    def __init__(self, ctx: Context, name: str, occurrence: int) -> None:
        self.ctx = ctx
        self.once = ctx.options(retry=ONCE, identity=())
        """For a step whose failure is the agent's to deal with."""
        self.journal = extension.journal_of(ctx)
        own = self.journal.retry
        retry = PersistentRetry(own.attempts, own.delay, own.max_delay, _may_pass, waits_out=is_overload)
        self.retried = ctx.options(retry=retry, identity=())
        self._enclosing = enclosing()
        self.prefix = _shortened(name, _LONGEST_PREFIX) + (f" ({occurrence})" if occurrence > 1 else "")
        self._used: Counter[str] = Counter()
        self._waits = [name for kind, name, _ in self.journal.entries if kind in WAITS]

    @property
    def is_nested(self) -> bool:
        """It runs inside a step, such as another agent's tool."""
        return self._enclosing is not None

    def name(self, label: str) -> str:
        self._used[label] += 1
        name = f"{self.prefix} {_shortened(label, _LONGEST_LABEL)}"
        return name if self._used[label] == 1 else f"{name} ({self._used[label]})"

    def is_stored(self, kind: str, name: str) -> bool:
        """Whether an earlier attempt stored the operation that would now start under that name."""
        return _key(kind, name) in self.journal.stored

    def has_waited(self, step: str) -> bool:
        """Whether an earlier attempt left that step at a wait. Revision 0010 stored only the wait."""
        if (entry := self.journal.entries.get(key := _key("step", step))) and entry.status != "unfinished":
            return False
        return any(name.startswith(path_of(key)) for name in self._waits)

    async def emit(self, label: str, event: dict[str, Any]) -> None:
        await self.ctx.emit(event, name=self.name(label))


async def open_scope(ctx: Context, name: str, prompt: str | None) -> Scope:
    """Runs of one name are told apart by their prompts, so that none replays the calls of another."""
    if prompt is None:
        return Scope(ctx, name, extension.journal_of(ctx).begin("agent", name, recorded=False).key[2])
    return Scope(ctx, name, await extension.perform(ctx, "agent", name, _begin, identity={"prompt": prompt}))


async def _begin(journal: Journal, operation: Operation) -> int:
    if not await journal.replay(operation):
        operation.describe("run_agent")
        await journal.admit(operation)
        operation.call["drawn_at"] = ""  # its tools' idempotency keys hang on its number
        await journal.conclude(operation, "done", value="null")
    return operation.key[2]


def _key(kind: str, name: str) -> Key:
    parent = enclosing()
    return kind, parent.path + name if parent else name, 1


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, ModelAPIError) or not isinstance(error, (Incomplete, UserError, AgentRunError))


def _shortened(text: str, limit: int) -> str:
    """Models make up call ids and tools' names, so these may be of any length and hold anything."""
    if len(text) <= limit and text.isprintable():
        return text
    return f"{printable(text[: limit // 4])[: limit - 13]} {waits.digest_of(text)[:12]}"


def dumped(messages: Sequence[ModelMessage]) -> Any:
    return storable(ModelMessagesTypeAdapter.dump_python(list(messages), mode="json"))
