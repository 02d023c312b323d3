"""The public API as text, and which changes to it would break a caller.

A line is an entry and its members. `name#2: A | B = 1` is something that a caller gives: its position if it has one,
its types, and its default unless it is required. `name -> A | B` is something that a caller gets.
"""

import re
from pathlib import Path
from typing import NamedTuple

STORED = Path(__file__).with_name("api.txt")
REFRESH = "make api-snapshot"

_TAKEN = re.compile(r"(.+?)(?:#(\d+))?:(?: (?!= )(.*?))?(?: = (.*))?")


class Takes(NamedTuple):
    types: tuple[str, ...]
    default: str | None
    position: int | None = None

    def written(self, name):
        position = f"#{self.position}" if self.position else ""
        return f"{name}{position}: {' | '.join(self.types)}".strip() + (f" = {self.default}" if self.default else "")

    def still_serves(self, old):
        accepts = _admits(self.types, old.types)
        return accepts and old.default in (None, self.default) and old.position in (None, self.position)


class Gives(NamedTuple):
    types: tuple[str, ...] = ()

    def written(self, name):
        return f"{name} -> {' | '.join(self.types)}" if self.types else name

    def still_serves(self, old):
        """A set of words, such as the states, may gain one. It may not lose one, and no other type may be added."""
        words, old_words = ({kind for kind in each.types if kind.startswith("'")} for each in (self, old))
        return words >= old_words and (not old.types or _admits(old.types, set(self.types) - words))


def _admits(wide, narrow):
    return set(narrow) <= set(wide) or bool({"Any", "any"} & set(wide))


def written(api):
    lines = (f"{entry} :: {'; '.join(it.written(name) for name, it in api[entry].items())}" for entry in sorted(api))
    return "".join(f"{line.strip()}\n" for line in lines)


def read(text):
    entries = (line.split(" ::") for line in text.splitlines())
    return {entry: dict(map(_member, filter(None, members.strip().split("; ")))) for entry, members in entries}


def _member(text):
    if " -> " not in text and (taken := _TAKEN.fullmatch(text)):
        name, position, types, default = taken.groups()
        return name, Takes(tuple(types.split(" | ")) if types else (), default, position and int(position))
    name, _, types = text.partition(" -> ")
    return name, Gives(tuple(types.split(" | ")) if types else ())


def breaks(old, new):
    """A sentence for each change that a program written against `old` could trip on."""
    for entry, members in old.items():
        if entry not in new:
            yield f"`{entry}` is gone."
            continue
        for name, was in members.items():
            if (now := new[entry].get(name)) is None:
                yield f"`{entry}` has lost `{name}`."
            elif type(now) is not type(was) or not now.still_serves(was):
                yield f"`{entry}` had `{was.written(name)}`, and has `{now.written(name)}`."
        for name, now in new[entry].items():
            if name not in members and isinstance(now, Takes) and now.default is None:
                yield f"`{entry}` now requires `{name}`."
