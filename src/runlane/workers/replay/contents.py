"""What counts in one value, in a form that is the same in every process.

Reading gives a snapshot. An object that is met twice is hashed once. Digests are stored, so a change to what is hashed
stops waiting tasks.
"""

import io
import marshal
import re
from abc import ABC, abstractmethod
from array import array
from collections import UserString, deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from logging import Logger
from pathlib import PurePath
from types import FunctionType, ModuleType, NoneType
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from runlane.schemas.redaction import MASK, redact_error
from runlane.schemas.values import classes, printable
from runlane.schemas.values.classes import attributes
from runlane.workers.replay import fields
from runlane.workers.replay.callables import METHODS
from runlane.workers.replay.fields import type_name
from runlane.workers.replay.snapshots import FORMAT, Node, node

SCALARS = (int, str, float, bool, NoneType)

_ROOM = 40  # what a path into a value may spend; plain data spends nothing
_OBJECT_COST = 8
_STACK = 40  # data below this depth is read afterwards, which keeps the stack short
_UUID_MIDDLE = re.compile(r"-(?=(?:[0-9a-f]{4}-){3})")
_UUID_HEX = re.compile(r"[0-9a-f]{32}")
_CHANGEABLE = frozenset({"list", "set", "mapping", "record", "object", "container", "row", "resource", "iterator"})
WRITTEN = (UUID, Decimal, date, time, timedelta, PurePath, complex, range)  # their text says it all


def immutable(value: Any) -> bool:
    cls = type(value)
    with suppress(Exception):
        if _reader(cls) is Reader._record and not issubclass(cls, tuple):
            return bool(
                cls.model_config.get("frozen") if issubclass(cls, BaseModel) else cls.__dataclass_params__.frozen
            )
        if _reader(cls) is Reader._secret:
            return True
    return issubclass(cls, (*SCALARS, bytes, tuple, frozenset, Enum, *WRITTEN))


class Reader(ABC):
    """Reads the values of one call, and notes which of runlane's keys and drawn UUIDs they hold."""

    def __init__(self, ignored: tuple[type, ...], keys: Set[str], drawn: Set[str]) -> None:
        self.ignored = ignored
        self.keys: set[str] = set()
        self.drawn: set[str] = set()
        self.roots: list[tuple[object, bool]] = []  # what `snapshot` was asked for
        self.met: dict[int, tuple[object, Node]] = {}  # all within them that can change, by id
        self.iterators: dict[int, bool] = {}  # the one-shot ones, and whether each is in no other kind of value
        self.is_blind = False  # one of them does not tell what it holds
        self.instead: Mapping[int, Node] = {}  # what some of those are to count as
        self._keys, self._drawn = keys, drawn
        self._verbatim = {int, float, bool, NoneType} if keys or drawn else set(SCALARS)
        self._seen: dict[tuple[int, int, bool], tuple[object, int, Any]] = {}  # holds each value, to keep its id taken
        self._later: list[tuple[object, int]] = []
        self._depth = 0
        self._unordered = False

    @abstractmethod
    def named(self, value: object) -> Node | None:
        """What stands for a value that outlives the attempt."""

    @abstractmethod
    def function(self, value: Any, room: int) -> Node:
        """What stands for a function that is given as a value."""

    def snapshot(self, value: object, captured: bool = False) -> Any:
        self.roots.append((value, captured))
        first = self.captured(value, _ROOM) if captured else self.read(value, _ROOM)
        if self._later:
            rest = [self._by_kind(*deep) for deep in self._later]  # the list grows meanwhile
            first = node("deep", [first, rest], first)
            self._later.clear()
        self._seen.clear()
        return first

    def captured(self, value: object, room: int) -> Any:
        by_value = immutable(value) or issubclass(type(value), (FunctionType, partial, type, *METHODS))
        return (not by_value and self.named(value)) or self.read(value, room)

    def read(self, value: Any, room: int) -> Any:
        if type(value) in SCALARS:
            return self._text(value) if type(value) is str and (self._keys or self._drawn) else value
        place = (id(value), room, self._unordered)
        if seen := self._seen.get(place):
            return node("cycle", seen[1], "<itself>") if seen[2] is ... else seen[2]
        if room <= 0:
            return _by_type(value)
        self._seen[place] = (value, self._depth, ...)
        if self._depth >= _STACK and not self._unordered:
            self._later.append((value, room))
            result = node("later", len(self._later), "...")
        else:
            self._depth += 1
            result = self._by_kind(value, room - self._unordered)
            self._depth -= 1
            if type(result) is Node and result.kind in _CHANGEABLE:
                if earlier := self.instead.get(id(value)):
                    present, result = result, Node(earlier)
                    vars(result).update(vars(present))  # a reviewer sees what the function gets
                self.met[id(value)] = value, result
        self._seen[place] = (value, 0, result)
        return result

    def _by_kind(self, value: Any, room: int) -> Any:
        if issubclass(type(value), self.ignored):
            return node("ignored", None, "<context>")
        try:
            return _reader(type(value))(self, value, room)
        except Exception:  # it is not what it looked like
            try:
                return self._object(value, room)
            except Exception:
                return _by_type(value)

    def _members(self, values: Iterable[object], room: int) -> list[Any]:
        """Set members and mapping keys come in any order, so where a cycle is cut must not depend on which came first.

        Inside them every level spends room, and a cycle is followed until there is none left.
        """
        before, self._unordered = self._unordered, True
        try:
            return self._each(values, room)
        finally:
            self._unordered = before

    def _each(self, values: Iterable[object], room: int) -> list[Any]:
        items = list(values)
        with suppress(TypeError):  # a class that cannot be hashed
            if self._verbatim.issuperset(map(type, items)):
                return items
        return [self.read(item, room) for item in items]

    def _text(self, text: str) -> Any:
        if len(text) < 32 or not (self._keys or self._drawn):
            return text
        parts, done = [], 0
        for dash in _UUID_MIDDLE.finditer(text, 8):
            start = dash.start() - 8
            if self._note(text[start : start + 36]):
                parts.append(text[done:start])
                done = start + 36
        for digits in _UUID_HEX.findall(text):
            self._note(str(UUID(digits)))
        return node("keyed", [*parts, text[done:]], text) if parts else text

    def _note(self, found: str) -> bool:
        if found in self._drawn:
            self.drawn.add(found)
        if found in self._keys:
            self.keys.add(found)
        return found in self._keys

    def _scalar(self, value: Any, room: int) -> Any:
        if isinstance(value, str | UserString):
            return self._text(str.__str__(value) if isinstance(value, str) else value.data)
        return int.__int__(value) if isinstance(value, int) else float.__float__(value)

    def _written(self, value: Any, room: int) -> Node:
        kind = next(cls for cls in WRITTEN if isinstance(value, cls))
        text = str(value)
        return node(kind.__name__, self._text(text), text)

    def _enum(self, value: Any, room: int) -> Node:
        text = f"{type(value).__name__}.{value._name_ or value._value_}"
        return node("enum", text, text)

    def _secret(self, value: Any, room: int) -> Node:
        return node("secret", self.read(value.get_secret_value(), room - 1), MASK)

    def _bytes(self, value: Any, room: int) -> Node:
        data = value.getvalue() if isinstance(value, io.BytesIO | io.StringIO) else bytes(value)
        if isinstance(data, str):
            return node("buffer", self._text(data), data)
        return node("bytes", self._text(data.decode("latin-1")), f"<{len(data)} bytes>")

    def _sequence(self, value: Any, room: int) -> Node:
        # Other containers may make up new members without end, so they spend room.
        items = self._each(value, room if type(value) in (list, tuple, deque) else room - 1)
        return node("list", self._labelled(value, items, room), items)

    def _set(self, value: Any, room: int) -> Node:
        items = sorted(self._members(value, room), key=_order)
        return node("set", self._labelled(value, items, room), items)

    def _mapping(self, value: Any, room: int) -> Node:
        if isinstance(value, dict):
            pairs = list(dict.items(value))
        else:  # `items` of a query string leaves out repeated names
            pairs, room = list(value.multi_items() if hasattr(type(value), "multi_items") else value.items()), room - 1
        names = self._members([name for name, _ in pairs], room)
        order = sorted(range(len(pairs)), key=list(map(_order, names)).__getitem__)
        items = self._each([pairs[index][1] for index in order], room)
        members = tuple(zip([names[index] for index in order], items, strict=True))
        return node("mapping", self._labelled(value, members, room), members)

    def _labelled(self, value: object, members: Any, room: int) -> Any:
        """A subclass of a built-in container may have attributes beside its members."""
        if type(value) not in (list, dict, set) and isinstance(value, list | dict | set) and attributes(value):
            return members, self._named(fields.public(value), room - _OBJECT_COST)
        return members

    def _named(self, held: Mapping[str, Any], room: int) -> tuple[tuple[str, Any], ...]:
        return tuple((name, self.read(held[name], room)) for name in sorted(held))

    def _private(self, held: Mapping[str, Any], room: int) -> list[tuple[str, Any]]:
        """These often point at what a module shares, such as a registry, which counts by its name."""
        return [(name, self.captured(held[name], room)) for name in sorted(held)]

    def _fields(self, value: object, held: Mapping[str, Any], room: int, *unseen: Any, kind: str = "object") -> Node:
        members = self._named(held, room)
        return node(kind, (type(value).__name__, members, *unseen), members or f"<{type(value).__name__}>")

    def _record(self, value: Any, room: int) -> Node:
        cls = type(value)
        declared = classes.fields(cls)
        held = (
            dict(zip(cls._fields, value, strict=True)) if isinstance(value, tuple) else classes.essential_state(value)
        )
        own = {name: held.pop(name) for name in declared if name in held}
        if isinstance(value, BaseModel):
            own |= value.__pydantic_extra__ or {}
            held = value.__pydantic_private__ or {}
        members = self._named(own, room)
        stated = [(name, item) for name, item in members if not self._is_default(declared.get(name), item, room)]
        for others in fields.split(cls, held) if held else ():
            stated += self._private(others, room - _OBJECT_COST)
        return node("record", (cls.__name__, stated), tuple(each for each in members if each[0][:1] != "_"))

    def _is_default(self, field: classes.Field | None, snapshot: Any, room: int) -> bool:
        """Snapshots are compared, since `==` is the user's code, and takes True for 1."""
        if field is None or field.constant is PydanticUndefined:
            return False
        return _order(snapshot) == _order(self.read(field.constant, room))

    def _exception(self, value: Any, room: int) -> Node:
        """Only what a replay is sure to give back, which a response or a traceback is not."""
        name, text = type(value).__name__, printable(str(value))
        plain = {key: item for key, item in attributes(value).items() if key[0] != "_" and immutable(item)}
        members = self._each(value.exceptions if isinstance(value, BaseExceptionGroup) else (), room - 1)
        return node(
            "error", (name, self._text(text), self._named(plain, room - 1), members), f"{name}: {redact_error(text)}"
        )

    def _row(self, value: Any, room: int) -> Node:
        held, columns = attributes(value), fields.public(value)
        if state := held.get("_sa_instance_state"):
            mapper = state.mapper
            key = state.identity or [held.get(mapper.get_property_by_column(each).key) for each in mapper.primary_key]
        elif "__data__" in held:  # peewee
            columns = held["__data__"]
            key = [columns.get(field.name) if field else None for field in value._meta.get_primary_keys()]
        else:  # Django
            key = value.pk if isinstance(value.pk, tuple) else [value.pk]
        if any(part is None for part in key):  # not saved yet
            return self._fields(value, columns, room - _OBJECT_COST)
        parts = self._each(key, room - 1)
        return node("row", (type(value).__name__, parts), ((type(value).__name__, node("list", parts, parts)),))

    def _statement(self, value: Any, room: int) -> Node:
        compiled = (value if hasattr(value, "compile") else value.statement).compile()  # a query has one
        return self._fields(value, {"sql": str(compiled), "parameters": compiled.params}, room - 1)

    def _array(self, value: Any, room: int) -> Node:
        cls, dtype = type(value), getattr(value, "dtype", None)
        shape = str(getattr(value, "shape", None) or getattr(value, "size", ""))
        parts: object
        if hasattr(cls, "tobytes") and getattr(dtype, "kind", "") not in ("O", "T", "V"):  # those hold addresses
            parts = [str(dtype), value.tobytes()]
        elif hasattr(cls, "columns"):  # column by column, as one array of them all would round large integers
            names = getattr(value, "column_names", value.columns)
            parts = list(value.items()) if hasattr(cls, "items") else [(name, value[name]) for name in names]
        else:
            listed = next(name for name in ("tolist", "to_list", "to_pylist", "__array__") if hasattr(cls, name))
            parts = [getattr(value, listed)(), value.index if hasattr(cls, "iloc") else None]
        view = str(value) if getattr(value, "shape", None) == () else f"<{cls.__name__} {shape}>"
        return node("array", (shape, self.read(parts, room - 1)), view)

    def _code(self, value: Any, room: int) -> Node:
        return self.function(value, room)

    def _resource(self, value: Any, room: int) -> Node:
        if issubclass(type(value), Logger | ModuleType):
            name = attributes(value).get("__name__") or value.name
            return node("resource", name, f"<{name}>")
        if found := self.named(value):
            return found
        self.is_blind |= room > _ROOM - _OBJECT_COST and fields.hides_rows(value)
        file = attributes(value).get("file", value)  # a temporary file wraps the real one
        name = getattr(file, "name", None) if issubclass(type(file), io.IOBase) else None
        if isinstance(name, str | bytes | PurePath):
            return node("file", self._text(str(name)), f"<file {name!s}>")
        if hasattr(type(value), "run_forever"):  # workers may differ in their event loop
            return node("resource", "loop", "<loop>")
        held: dict[str, Any] = {}
        with suppress(Exception):  # it is closed
            held = fields.address(value) if room > 0 else {}
        room -= _OBJECT_COST
        parts = [
            (name, self._resource(item, room) if _reader(type(item)) is Reader._object else self.captured(item, room))
            for name, item in sorted(held.items())
        ]
        return node("resource", (type_name(type(value)), parts), f"<{type(value).__name__}>")

    def _iterator(self, value: Any, room: int) -> Node:
        if found := self.named(value):
            return found
        if room > _ROOM - _OBJECT_COST:  # one that an object keeps is that object's affair
            self.iterators[id(value)] = fields.is_one_shot(type(self.roots[-1][0]))
            self.is_blind |= fields.is_secretive(type(value))
        parts = [self.captured(each, room - 1) for each in fields.sources(value)]
        return node("iterator", (type_name(type(value)), parts), f"<{type(value).__name__}>")

    def _object(self, value: Any, room: int) -> Node:
        if found := self.named(value):
            return found
        public, private = fields.split(type(value), classes.essential_state(value))
        # A document is a tree of containers, and its leaves matter however deep they lie.
        kind, room = ("container", room - 1) if hasattr(type(value), "__len__") else ("object", room - _OBJECT_COST)
        inner = None
        with suppress(Exception):
            inner = self.read(fields.inner(value), room)
        return self._fields(value, public, room, self._private(private, room), inner, kind=kind)


@classes.per_class
def _reader(cls: type) -> Callable[[Reader, Any, int], Any]:
    """How a class's instances are read. The first that fits wins, so data comes before context managers."""
    has = {name for base in cls.__mro__ for name in vars(base)}
    bases = [type_name(base) for base in cls.__mro__]
    kinds = (
        (issubclass(cls, Logger | ModuleType) or fields.is_live(cls), Reader._resource),
        (issubclass(cls, Enum), Reader._enum),
        ("get_secret_value" in has, Reader._secret),
        (issubclass(cls, str | int | float | UserString), Reader._scalar),
        (issubclass(cls, WRITTEN), Reader._written),
        (issubclass(cls, bytes | bytearray | memoryview | io.BytesIO | io.StringIO), Reader._bytes),
        (issubclass(cls, (FunctionType, partial, type, *METHODS)), Reader._code),
        ("_sa_class_manager" in has or ("_meta" in has and bool(has & {"pk", "_pk"})), Reader._row),
        ("sqlalchemy.Executable" in bases, Reader._statement),
        (issubclass(cls, BaseException), Reader._exception),
        (issubclass(cls, BaseModel) or "__dataclass_fields__" in has, Reader._record),
        (issubclass(cls, tuple) and "_field_defaults" in has, Reader._record),
        (bool(has & {"__array__", "__array_interface__"}), Reader._array),
        (issubclass(cls, Mapping), Reader._mapping),
        (issubclass(cls, Sequence | ValuesView | array), Reader._sequence),
        (issubclass(cls, Set), Reader._set),
        (fields.is_secretive(cls), Reader._iterator),
        (bool(has & {"__enter__", "__aenter__"}), Reader._resource),
        (fields.is_one_shot(cls), Reader._iterator),
    )
    return next((reader for fits, reader in kinds if fits), Reader._object)


def _order(snapshot: Any) -> bytes:
    return marshal.dumps(snapshot, FORMAT)


def _by_type(value: object) -> Node:
    return node("type", type_name(type(value)), f"<{type(value).__name__}>")
