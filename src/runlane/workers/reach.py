"""Finds the database connections that a step's function can reach, without running any of the user's code.

It follows arguments, closures, the globals that the code names, and the attributes of the application's own objects.
In a library's object it follows attributes and their members, but enters no pool, whose connections are other people's.

What a call holds is searched each time. What its code leads to is far more, so if that has no connection, later calls
only look whether it has changed.
"""

import builtins
import gc
import sys
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from functools import cache, lru_cache, partial
from itertools import islice
from logging import Logger
from operator import call, is_
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any, NamedTuple

from runlane.ledger.connections.drivers import kind_of
from runlane.schemas.values.classes import attributes, descriptors, got, per_class, state
from runlane.workers.handler import Handler
from runlane.workers.replay.callables import assigned, closure, instructions
from runlane.workers.replay.contents import SCALARS, WRITTEN
from runlane.workers.replay.fields import is_live, type_name

_MOST_VALUES, _MOST_MEMBERS, _MOST_REMEMBERED = 200, 20, 4096
_CURSORS = {"psycopg.BaseCursor", "psycopg2.cursor", "sqlite3.Cursor"}
_HANDLES = {"session", "deps", "__wrapped__", "database"}  # as in Flask-SQLAlchemy, pydantic-ai, decorators and peewee
_UNOPENED = {"conn", "_conn", "connection", "_connection"}
_CACHED = type(cache(len))

_INERT = {*SCALARS, FunctionType, BuiltinMethodType, ModuleType, type} - {NoneType}

Read = Callable[[], object]


class _Bare(NamedTuple):
    """A search that found no connection. It stands while each place through which one could come reads as it did."""

    until: float
    reads: list[Read]
    were: list[object]
    assigns: bool
    """The code assigns to an attribute or to a variable of an outer scope."""
    may_fill: bool
    """And one of those places is empty."""

    def stands(self) -> bool:
        return time.monotonic() < self.until and all(map(is_, map(call, self.reads), self.were))


_bare: dict[tuple[object, ...], _Bare] = {}
"""By the leads of a call."""
_empty: dict[int, tuple[Read, float]] = {}
"""Libraries' objects that held none, by id, each with a weak reference and the time until which that stands."""


def is_bare(function: object) -> bool:
    """Whether one of a handler's fixed functions leads to no connection by itself, and will open none."""
    return (bare := _bare.get((function,))) is not None and not bare.may_fill and bare.stands()


def connections(work: partial[Any], handler: Handler) -> list[object] | None:
    """With the thread-locals that may hold one. None if it has none, and need not be searched again once it has run."""
    function: Any = work.func
    held = [it for it in (*work.args, *work.keywords.values()) if type(it) not in SCALARS]
    inner = function.__func__ if type(function) is MethodType else function
    is_fixed = type(inner) is FunctionType and function in handler.fixed
    near = _Walk(handler, is_near=True)
    if roots := held if is_fixed else [function, *held]:
        near.search([*roots])
    leads = (function, *near.leads) if is_fixed else tuple(near.leads)
    if (bare := _bare.get(leads)) and bare.stands():
        return near.found if near.found or near.is_fickle or bare.may_fill or (bare.assigns and roots) else None
    (far := _Walk(handler, is_near=False)).search([function, *held])
    if not (far.found or far.is_fickle):
        if len(_bare) >= _MOST_REMEMBERED:
            _bare.clear()
        reads = [read for owner, read in far.places if owner not in near.seen]
        were = list(map(call, reads))
        may_fill = far.assigns and any(it is None for it in were)
        _bare[leads] = _Bare(time.monotonic() + 1, reads, were, far.assigns, may_fill)
    return far.found or near.found


def in_this_thread(local: Any, handler: Handler) -> list[object]:
    walk = _Walk(handler, is_near=True)
    with suppress(Exception):
        walk.search(list(threading.local.__getattribute__(local, "__dict__").values()))
    return walk.found


class _Walk:
    def __init__(self, handler: Handler, *, is_near: bool) -> None:
        """A near walk stops at `leads`."""
        self._is_own = own_modules(handler.function)
        self._is_near = is_near
        self.leads: list[int] = []
        """The ids of the code, classes and modules that it has met."""
        self.found: list[object] = []
        self.seen: set[int] = set()
        self.places: list[tuple[int, Read]] = []
        """Where a connection could be put, each with the id of its owner."""
        self.is_fickle = self.assigns = False
        """The first says that it has met such a place which cannot be watched."""
        self._names = {"_meta"}  # which leads from a model to its database
        """Those that the code so far has used, for globals and attributes alike."""

    def search(self, queue: list[Any]) -> None:
        seen = self.seen = set(map(id, queue))
        for value in islice(queue, _MOST_VALUES):  # the list grows meanwhile
            if _is_wanted(type(value)):
                self.found.append(value)
                continue
            with suppress(Exception):  # such as a variable that is not set
                for held in self._held_by(value):
                    if type(held) not in SCALARS and id(held) not in seen:
                        seen.add(id(held))
                        queue.append(held)

    def _held_by(self, value: Any) -> Iterable[Any]:
        cls = type(value)
        if cls is FunctionType:
            held = [*closure(value).values(), *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            self.leads.append(id(value.__code__))
            if self._is_near or not self._is_own(value.__globals__.get("__name__")):
                return held
            self._names |= (names := names_in(value.__code__))
            self.assigns |= _assigns(value.__code__)
            self._watch(value.__globals__, value.__globals__, _globals_in(value.__code__))
            return [*held, *map(value.__globals__.get, names)]
        if issubclass(cls, partial):
            return value.func, *value.args, *value.keywords.values()
        if cls in (MethodType, BuiltinMethodType, classmethod, staticmethod, property):
            return [getattr(value, it, None) for it in ("__func__", "fget", "__self__")]
        if cls in (list, tuple, dict, defaultdict):
            if cls is not tuple and not self._is_near:
                self._watch_members(value, value)
            return list(islice(value.values() if isinstance(value, dict) else value, _MOST_MEMBERS))
        if cls is _CACHED:  # only the collector is shown its results
            self.is_fickle = True
            return gc.get_referents(value) if value.cache_info().currsize <= _MOST_MEMBERS else [value.__wrapped__]
        if self._is_near and (cls is ModuleType or issubclass(cls, type)):
            self.leads.append(id(value))
            return ()
        if cls is ModuleType:
            return self._named(value) if self._is_own(value.__name__) else ()
        if issubclass(cls, type):
            return [it for base in value.__mro__ if self._is_own(base.__module__) for it in self._named(base)]
        return self._of_instance(value, cls)

    def _of_instance(self, value: Any, cls: type) -> Iterable[Any]:
        if cls in WRITTEN or cls is datetime:
            return ()
        if cls is ContextVar:
            self.is_fickle = True  # which is another in each run
            return [value.get()]
        if _is_cursor(cls):
            return [value.connection]
        held = attributes(value)
        if row := held.get("_sa_instance_state"):
            return [row.async_session or row.session]
        if cls is SimpleNamespace or self._is_own(cls.__module__):
            if not self._is_near:
                self._watch_attributes(value, cls)
            members = value[:_MOST_MEMBERS] if issubclass(cls, tuple) else ()
            return [*state(value).values(), *members, cls, vars(cls).get("__call__")]
        if str(cls.__module__).startswith("runlane."):  # whose connections are the ledger's
            return map(held.get, _HANDLES)
        near = [it for name, it in held.items() if name in _HANDLES or type(it) is ContextVar or _is_wanted(type(it))]
        return [*near, *self._deep_in(value)]

    def _deep_in(self, root: object) -> list[object]:
        """A client's insides are many, so one that has no connection is let be for a while."""
        if (known := _empty.get(id(root))) and known[0]() is root and time.monotonic() < known[1]:
            return []
        queue, seen, found, is_fickle = [root], {id(root)}, [], False
        for value in islice(queue, _MOST_VALUES):  # the list grows meanwhile
            with suppress(Exception):  # such as a class that cannot be hashed
                if _is_wanted(type(value)) or _is_cursor(type(value)):
                    found.append(value)
                    continue
                held = _members(value)
                is_fickle |= any(held[it] is None for it in _UNOPENED & held.keys())
                fresh = {id(it): it for it in held.values() if type(it) not in SCALARS and id(it) not in seen}
                seen.update(fresh)
                queue += fresh.values()
        self.is_fickle |= is_fickle
        if len(queue) > _MOST_MEMBERS and not (found or is_fickle):
            if len(_empty) >= _MOST_REMEMBERED:
                _empty.clear()
            with suppress(TypeError):  # it has only slots
                _empty[id(root)] = weakref.ref(root), time.monotonic() + 1
        return found

    def _named(self, owner: object) -> list[Any]:
        self._watch(owner, vars(owner), names := vars(owner).keys() & self._names)
        return list(map(vars(owner).get, names))

    def _watch(self, owner: object, held: Mapping[Any, object], keys: Iterable[object]) -> None:
        self.places += [(id(owner), partial(held.get, it)) for it in keys if type(held.get(it)) not in _INERT]

    def _watch_members(self, owner: object, held: Any) -> None:
        if len(held) < _MOST_MEMBERS:  # a count so small is always the same object
            self.places.append((id(owner), held.__len__))
        if isinstance(held, dict):
            self._watch(owner, held, list(islice(held, _MOST_MEMBERS)))

    def _watch_attributes(self, value: object, cls: type) -> None:
        self.is_fickle |= any(it is None for _, it in got(value, descriptors(cls, "member_descriptor")))
        with suppress(AttributeError):  # it has only slots
            held = object.__getattribute__(value, "__dict__")
            self.places.append((id(value), held.__len__))
            self._watch(value, held, list(held))


def own_modules(handler: object) -> Callable[[object], bool]:
    """Tells by its name whether a module is the application's. The handler's package is, even if it is installed."""
    home = str(getattr(handler, "__module__", "")).partition(".")[0]

    def is_own(module: object) -> bool:
        package = str(module).partition(".")[0]
        return package != "runlane" and (package == home or not _is_library(package))

    return is_own


def _members(value: Any) -> Mapping[object, object]:
    """Of a container, or of an object within a library's."""
    if issubclass(cls := type(value), dict) or cls in (list, tuple):
        return dict(enumerate(islice(dict.values(value) if issubclass(cls, dict) else value, _MOST_MEMBERS)))
    return {name: it for name, it in state(value).items() if "pool" not in name} if _may_hold(cls) else {}


@cache
def _is_library(package: str) -> bool:
    spec = getattr(sys.modules.get(package), "__spec__", None)
    place = spec and (spec.origin or spec.submodule_search_locations)
    return package in sys.stdlib_module_names or any(it in str(place) for it in ("site-packages", "dist-packages"))


@per_class
def _is_wanted(cls: type) -> bool:
    return bool(kind_of(cls)) or issubclass(cls, threading.local)


@per_class
def _may_hold(cls: type) -> bool:
    is_shared = is_live(cls) or "Pool" in cls.__name__ or issubclass(cls, Logger | ModuleType | type | FunctionType)
    return not (is_shared or str(cls.__module__).startswith("runlane."))


@per_class
def _is_cursor(cls: type) -> bool:
    return any(type_name(base) in _CURSORS for base in cls.__mro__)


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    return frozenset(code.co_names).union(*(names_in(it) for it in code.co_consts if isinstance(it, CodeType)))


@lru_cache(maxsize=4096)
def _globals_in(code: CodeType) -> frozenset[str]:
    return frozenset({it.argval for it in instructions(code) if it.opname == "LOAD_GLOBAL"} - vars(builtins).keys())


@lru_cache(maxsize=4096)
def _assigns(code: CodeType) -> bool:
    return bool(assigned(code)) or any(it.opname == "STORE_ATTR" for it in instructions(code))
