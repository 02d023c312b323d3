"""One agent's share of its task's journal.

pydantic-ai moves between asyncio tasks as it likes, so nothing here relies on the journal's own numbering. Every
operation gets a name of its own, from a label that is only ever used in sequence.
"""

from collections import Counter
from typing import Any

from runlane.schemas.values import printable
from runlane.workers import naming, waits
from runlane.workers.context import Context

_LONGEST_PREFIX = 40
_LONGEST_LABEL = 110


class Scope:
    def __init__(self, ctx: Context, name: str) -> None:
        self.ctx = ctx
        self.journal = ctx._journal
        self._enclosing = naming.enclosing.get()
        occurrence = self.journal.names.next("agent", name).key[2]
        self.prefix = _shortened(name, _LONGEST_PREFIX) + (f" ({occurrence})" if occurrence > 1 else "")
        self._used: Counter[str] = Counter()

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
        parent = naming.enclosing.get()
        return (kind, parent.path + name if parent else name, 1) in self.journal.stored

    async def emit(self, label: str, event: dict[str, Any]) -> None:
        await self.ctx.emit(event, name=self.name(label))


def _shortened(text: str, limit: int) -> str:
    """Models make up call ids and tools' names, so these may be of any length and hold anything."""
    if len(text) <= limit and text.isprintable():
        return text
    return f"{printable(text[: limit // 4])[: limit - 13]} {waits.digest_of(text)[:12]}"
