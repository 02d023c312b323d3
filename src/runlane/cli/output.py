"""How commands print. Users' text is shown as text: it is never read as markup, and cannot steer the terminal."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {
    "green": ("succeeded", "done", "approved", "ok", "completed", "passed", "bound"),
    "red": ("failed", "dead_letter", "lost", "timed_out", "rejected", "unknown", "needs_review", "FAILED", "refused"),
    "yellow": ("waiting", "waiting_approval", "retrying", "pending", "suspended"),
    "cyan": ("running",),
}


def console() -> Console:
    """A pipe gets whole lines, so that `grep` finds ids and messages in one piece."""
    shown = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not shown.is_terminal:
        shown.width = 10_000
    return shown


def literal(value: object, *, lines: bool = False) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return _CONTROLS.sub(lambda found: "\n" if lines and found[0] == "\n" else ascii(found[0])[1:-1], str(value))


def state(word: str | None, label: str | None = None) -> Text:
    colour = next((colour for colour, words in _COLOURS.items() if word in words), "")
    return Text(literal(label or word), style=colour)


def brief(value: object, limit: int = 120) -> str:
    """A JSON value on one line."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= limit else f"{text[:limit]}... ({len(text):,} characters)"


def say(*parts: object, style: str | None = None) -> None:
    shown = (part if isinstance(part, Text) else literal(part) for part in parts)
    console().print(*filter(None, shown), style=style)


def print_json(data: object) -> None:
    print(json.dumps(to_jsonable_python(data), indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(header, overflow="fold", no_wrap=header == "id")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(literal(cell)) for cell in row))
    if table.rows:
        console().print(table, soft_wrap=False)
    else:
        say(empty)
