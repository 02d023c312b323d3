"""How commands print. Users' text is shown as text: it is never read as markup, and cannot steer the terminal."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from pydantic_core import to_jsonable_python
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from runlane.platform.words import stamp_of, tone

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_GAP = "  "
_COLOURS = {"good": "green", "bad": "red", "person": "yellow", "busy": "cyan"}

Styled = tuple[str, str]
"""Text and its style."""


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
        return stamp_of(value)
    return _CONTROLS.sub(lambda found: "\n" if lines and found[0] == "\n" else ascii(found[0])[1:-1], str(value))


def state(word: str | None, label: str | None = None) -> Text:
    return Text(literal(label or word), style=_colour(word))


def say(*parts: object, style: str | None = None) -> None:
    shown = (part if isinstance(part, Text) else literal(part) for part in parts)
    console().print(*filter(None, shown), style=style)


def say_all(lines: Iterable[Styled]) -> None:
    """For a long list, since a `say` costs far more than its line."""
    shown = console()
    styled = (Segment(literal(line), shown.get_style(style) if style else None) for line, style in lines)
    shown.print(Segments(styled, new_lines=True))


def print_json(data: object) -> None:
    print(json.dumps(to_jsonable_python(data), indent=2))


def table(columns: str, *, empty: str, **cells: str | Callable[[Any], object]) -> Callable[[Iterable[object]], None]:
    """A function that prints records as a table, with the `columns` that commas part.

    A cell is the attribute of that name, unless `cells` gives another or a function. `created_at` is headed `created`.
    """

    names = columns.split(", ")
    headers = [column.removesuffix("_at").replace("_", " ") if column.isidentifier() else column for column in names]

    def cell(record: object, column: str) -> Styled:
        source = cells.get(column, column)
        value = getattr(record, source) if isinstance(source, str) else source(record)
        value = ", ".join(map(str, value)) if isinstance(value, list) else value
        return (literal(str(value)), _colour(str(value))) if column in ("state", "status") else (literal(value), "")

    def show(records: Iterable[object]) -> None:
        if not (rows := [[cell(record, column) for column in names] for record in records]):
            return say(empty)
        shown, lines = console(), [[(header, "bold") for header in headers], *rows]
        widths = [max(cell_len(text) for text, _ in column) for column in zip(*lines, strict=True)]
        if sum(widths) + len(_GAP) * (len(widths) - 1) <= shown.width:  # rich's own layout takes ten times as long
            return shown.print(Segments(part for line in lines for part in _aligned(line, widths, shown)))
        drawn = Table(box=None, pad_edge=False, header_style="bold")
        for column, header in zip(names, headers, strict=True):
            drawn.add_column(header, overflow="fold", no_wrap=column == "id")
        for row in rows:
            drawn.add_row(*(Text(*it) for it in row))
        return shown.print(drawn, soft_wrap=False)

    return show


def _aligned(line: list[Styled], widths: list[int], shown: Console) -> Iterator[Segment]:
    for place, ((text, style), width) in enumerate(zip(line, widths, strict=True), 1):
        yield Segment(text, shown.get_style(style) if style else None)
        yield Segment(" " * (width - cell_len(text)) + _GAP if place < len(line) else "\n")


def _colour(word: str | None) -> str:
    return _COLOURS.get(tone(literal(word).lower()), "")
