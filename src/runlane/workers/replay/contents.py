"""What counts in one value, in a form that is the same in every process.

Reading gives a snapshot: a scalar as it is, and anything else as a `Node`, the hash of its kind and its parts. An
object that is met twice is hashed once. Digests are stored, so a change to what is hashed stops waiting tasks.
"""

import dataclasses
import io
import json
import marshal
import math
import re
from abc import ABC, abstractmethod
from array import array
from collections import UserString, deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache, partial
from hashlib import blake2b
from logging import Logger
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    NoneType,
)
from typing import Any, TypeVar
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from runlane.schemas.redaction import MASK, redact

T = TypeVar("T")

SCALARS = (int, str, float, bool, NoneType)
METHODS = (MethodType, BuiltinMethodType, MethodWrapperType)
FORMAT = 2  # the last marshal format whose bytes do not depend on interning or on reference counts

_ROOM = 40  # what a path into a value may spend; plain data spends nothing
_OBJECT_COST = 8
_STACK = 40  # data below this depth is read afterwards, which keeps the stack short
_UUID_MIDDLE = re.compile(r"-(?=(?:[0-9a-f]{4}-){3})")
_UUID_HEX = re.compile(r"[0-9a-f]{32}")
_UNPRINTABLE = re.compile("[\0\ud800-\udfff]")
_WRITTEN = (UUID, Decimal, date, time, timedelta, PurePath, complex, range)  # their text says it all
_EMPTY_FACTORIES = (list, dict, set, tuple, frozenset)
# Live things that need not be context managers, as `package.Class`, so that no package has to be imported.
_RESOURCES = re.compile(
    r"_?asyncio\.(AbstractEventLoop|Future|Event|Queue|Stream(Reader|Writer))|_?queue\.(Simple)?Queue|concurrent\.Future"
    r"|(threading|multiprocessing|anyio)\.(Thread|BaseProcess|Event|Barrier|(Simple)?Queue)|logging\.LoggerAdapter"
    r"|builtins\.(generator|async_generator|coroutine)|unittest\.NonCallableMock"
    r"|sqlalchemy\.(Engine|AsyncEngine|Pool|sessionmaker|async_sessionmaker|scoped_session)|botocore\.BaseClient"
)


class Node(bytes):
    """`view` is what a reviewer sees: a scalar, a node, a list of those, or a tuple of (name, snapshot) pairs."""

    view: Any


def node(kind: str, parts: Any, view: object) -> Node:
    made = Node(blake2b(marshal.dumps((kind, parts), FORMAT), digest_size=16).digest())
    made.view = view
    return made


def attributes(value: object) -> dict[str, Any]:
    """An object's `__dict__`, without a word to its `__getattr__`."""
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except Exception:
        return {}


def immutable(value: Any) -> bool:
    cls = type(value)
    with suppress(Exception):
        if _reader(cls) is Reader._record and not issubclass(cls, tuple):
            return bool(
                cls.model_config.get("frozen") if issubclass(cls, BaseModel) else cls.__dataclass_params__.frozen
            )
        if _reader(cls) is Reader._secret:
            return True
    return issubclass(cls, (*SCALARS, bytes, tuple, frozenset, Enum, *_WRITTEN))


class Reader(ABC):
    """Reads the values of one call, and notes which of runlane's keys and drawn UUIDs they hold."""

    def __init__(self, ignored: tuple[type, ...], keys: Set[str], drawn: Set[str]) -> None:
        self.ignored = ignored
        self.keys: set[str] = set()
        self.drawn: set[str] = set()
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
        kind = next(cls for cls in _WRITTEN if isinstance(value, cls))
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
        return node("list", items, items)

    def _set(self, value: Any, room: int) -> Node:
        items = sorted(self._members(value, room), key=_order)
        return node("set", items, items)

    def _mapping(self, value: Any, room: int) -> Node:
        if isinstance(value, dict):
            pairs = list(dict.items(value))
        else:  # `items` of a query string leaves out repeated names
            pairs, room = list(value.multi_items() if hasattr(type(value), "multi_items") else value.items()), room - 1
        names = self._members([name for name, _ in pairs], room)
        order = sorted(range(len(pairs)), key=list(map(_order, names)).__getitem__)
        items = self._each([pairs[index][1] for index in order], room)
        members = tuple(zip([names[index] for index in order], items, strict=True))
        return node("mapping", members, members)

    def _fields(self, value: object, fields: Mapping[str, Any], room: int) -> Node:
        members = tuple((name, self.read(fields[name], room)) for name in sorted(fields))
        return node("object", (type(value).__name__, members), members or f"<{type(value).__name__}>")

    def _record(self, value: Any, room: int) -> Node:
        cls = type(value)
        defaults, held = _declared(cls), _state(value)
        if isinstance(value, tuple):
            held = dict(zip(cls._fields, value, strict=True))
        fields = {name: held[name] for name in defaults if name in held}
        if isinstance(value, BaseModel):
            fields |= value.__pydantic_extra__ or {}
        members = tuple((name, self.read(fields[name], room)) for name in sorted(fields))
        # Snapshots are compared, since `==` is the user's code, and takes True for 1.
        stated = [
            (name, item)
            for name, item in members
            if defaults.get(name, ...) is ... or _order(item) != _order(self.read(defaults[name], room))
        ]
        return node("record", (cls.__name__, stated), members)

    def _exception(self, value: Any, room: int) -> Node:
        args = value.args if value.args and not isinstance(value, OSError) else [str(value)]  # a file's name is no arg
        return self._fields(value, _public(value) | {"args": args}, room - 1)

    def _row(self, value: Any, room: int) -> Node:
        held, fields = attributes(value), _public(value)
        if state := held.get("_sa_instance_state"):
            mapper = state.mapper
            key = state.identity or [held.get(mapper.get_property_by_column(each).key) for each in mapper.primary_key]
        elif "__data__" in held:  # peewee
            fields = held["__data__"]
            key = [fields.get(field.name) if field else None for field in value._meta.get_primary_keys()]
        else:  # Django
            key = value.pk if isinstance(value.pk, tuple) else [value.pk]
        if any(part is None for part in key):  # not saved yet
            return self._fields(value, fields, room - _OBJECT_COST)
        parts = self._each(key, room - 1)
        return node("row", (type(value).__name__, parts), ((type(value).__name__, node("list", parts, parts)),))

    def _statement(self, value: Any, room: int) -> Node:
        compiled = value.compile()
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
        file = attributes(value).get("file", value)  # a temporary file wraps the real one
        if issubclass(type(file), io.IOBase) and isinstance(
            name := getattr(file, "name", None), str | bytes | PurePath
        ):
            return node("file", self._text(str(name)), f"<file {name!s}>")
        # Workers may differ in their event loop.
        return node("resource", "loop", "<loop>") if hasattr(type(value), "run_forever") else _by_type(value)

    def _object(self, value: Any, room: int) -> Node:
        if found := self.named(value):
            return found
        if fields := _public(value):
            return self._fields(value, fields, room - _OBJECT_COST)
        with suppress(Exception):
            text = repr(value)
            if not any(sign in text for sign in (" at 0x", f"{id(value):x}", str(id(value)), "***")):
                return node("repr", (type(value).__name__, self._text(text)), text)
        # Private fields are all that is left to tell two of these apart.
        return node("private", self._fields(value, _state(value), room - _OBJECT_COST), f"<{type(value).__name__}>")


def _per_class(function: Callable[[Any], T]) -> Callable[[Any], T]:
    return lru_cache(maxsize=1024)(function)


@_per_class
def _reader(cls: type) -> Callable[[Reader, Any, int], Any]:
    """How a class's instances are read. The first that fits wins, so data comes before context managers."""
    has = {name for base in cls.__mro__ for name in vars(base)}
    bases = [_type_name(base) for base in cls.__mro__]
    kinds = (
        (issubclass(cls, Logger | ModuleType) or any(map(_RESOURCES.fullmatch, bases)), Reader._resource),
        (issubclass(cls, Enum), Reader._enum),
        ("get_secret_value" in has, Reader._secret),
        (issubclass(cls, str | int | float | UserString), Reader._scalar),
        (issubclass(cls, _WRITTEN), Reader._written),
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
        (bool(has & {"__enter__", "__aenter__"}), Reader._resource),
    )
    return next((reader for fits, reader in kinds if fits), Reader._object)


@_per_class
def _declared(cls: Any) -> dict[str, Any]:
    """A record's fields and their defaults, with `...` for none. Only built-in factories are called."""
    if hasattr(cls, "_field_defaults"):
        return {name: cls._field_defaults.get(name, ...) for name in cls._fields}
    fields = cls.model_fields if issubclass(cls, BaseModel) else {each.name: each for each in dataclasses.fields(cls)}
    defaults: dict[str, Any] = dict.fromkeys(fields, ...)
    for name, field in fields.items():
        if field.default_factory in _EMPTY_FACTORIES:
            defaults[name] = field.default_factory()
        elif field.default is not dataclasses.MISSING and field.default is not PydanticUndefined:
            defaults[name] = field.default
    return defaults


@_per_class
def _layout(cls: type) -> tuple[dict[str, Any], set[str], set[str]]:
    """A class's slots, its properties, and the fields that only cache something."""
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    return (
        {name: each for name, each in members.items() if type(each) is MemberDescriptorType and name[-2:] != "__"},
        {name for name, each in members.items() if issubclass(type(each), property)},
        {name for name, each in members.items() if type(each).__name__ == cached_property.__name__},
    )


def _state(value: object) -> dict[str, Any]:
    slots, _, caches = _layout(type(value))
    state = {name: item for name, item in attributes(value).items() if name not in caches}
    for name, slot in slots.items():
        with suppress(AttributeError):
            state[name] = slot.__get__(value)
    return state


def _public(value: object) -> dict[str, Any]:
    properties = _layout(type(value))[1]
    fields = {}
    for name, item in _state(value).items():
        bare = name.rpartition("__")[2].lstrip("_")
        if not name.startswith("_"):
            fields[name] = item
        elif bare in properties:
            fields.setdefault(bare, item)
    return fields


def _order(snapshot: Any) -> bytes:
    return marshal.dumps(snapshot, FORMAT)


def _type_name(cls: type) -> str:
    return f"{str(cls.__module__).partition('.')[0]}.{cls.__name__}"


def _by_type(value: object) -> Node:
    return node("type", _type_name(type(value)), f"<{type(value).__name__}>")


def shown(members: Iterable[tuple[str, Any]], size: int) -> dict[str, Any]:
    """Named snapshots as plain JSON of about `size` bytes, with secrets masked."""
    return dict(redact(_shown(tuple(members), size, 0)[0]))


def _shown(view: Any, size: int, depth: int) -> tuple[Any, int]:
    """Plain JSON and the bytes that it takes."""
    while type(view) is Node:
        view = view.view
    if type(view) not in (list, tuple):
        leaf = _leaf(view, size)
        return leaf, len(json.dumps(leaf, ensure_ascii=False).encode()) + 2
    if depth > 8:
        return "...", 7
    members: dict[str, Any] = {}
    used = 2
    for index, item in enumerate(view):
        if used >= size:
            members["..."], used = f"{len(view) - index} more", used + 20
            break
        name, secret = str(index), False
        if type(view) is tuple:
            label, cost = _shown(item[0], 200, depth + 1)
            name, item, used = str(label), item[1], used + cost
            # The end of a name is what marks a secret, so a name that is cut or numbered hides its value.
            secret = name.endswith("...") or (name in members and MASK in redact({name: 0}).values())
            name = f"{name} {index}" if name in members else name
        # One large member leaves space for those after it.
        members[name], cost = _shown(MASK if secret else item, (size - used) // min(len(view) - index, 4), depth + 1)
        used += cost
    return (members if type(view) is tuple else list(members.values())), used


def _leaf(value: Any, size: int) -> Any:
    if type(value) is int and value.bit_length() > 256:
        return f"<integer of {value.bit_length()} bits>"
    if type(value) is float and not math.isfinite(value):
        return str(value)
    if type(value) is not str:
        return value
    size, margin = max(size, 60), 600
    text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], value[: size + margin])
    if len(value) <= size and len(text.encode()) <= size:
        return text
    # Half a secret matches no pattern: mask first, and drop the margin, in which one may have been cut.
    text = redact(text)[: -margin if len(value) > size + margin else None]
    return text.encode()[:size].decode(errors="ignore") + "..."
