"""The digest of a call's arguments, by which a replay tells one call from another of the same name.

A call's arguments are what its function carries (a method's `self`, a closure's cells and defaults), then the
positional ones, then the keywords by name. An object that outlives the attempt is environment, like a function's
globals, and counts by the name that it is bound to.
"""

import sys
from binascii import crc_hqx
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from hashlib import blake2b
from marshal import dumps
from types import FunctionType, MethodType, ModuleType
from typing import Any

from runlane.schemas.errors import InvalidInput
from runlane.schemas.values.classes import attributes
from runlane.workers.replay import callables
from runlane.workers.replay.callables import METHODS, assigned, closure
from runlane.workers.replay.contents import SCALARS, Reader, immutable
from runlane.workers.replay.loans import Loan, Loans, Met
from runlane.workers.replay.snapshots import FORMAT, Node, node, shown

_Index = list[tuple[str, dict[int, str]]]

_NOTHING = b"", 1  # the 1 keeps leading zeros


@dataclass(slots=True)
class _Carrier:
    layers: list[Any]
    carried: list[tuple[str, Any]]
    heads: tuple[Any, ...] = ()
    """The snapshots of what it carries."""
    begun: tuple[bytes, int] = _NOTHING
    """Their part of the digest."""

    def names(self, count: int, places: Sequence[int] | None = None, keywords: Sequence[str] = ()) -> list[str]:
        parameters = callables.parameters(self.layers)
        places = range(count - len(self.carried) - len(keywords)) if places is None else places
        positional = [parameters[place] if place < len(parameters) else f"argument {place + 1}" for place in places]
        return [*(name for name, _ in self.carried), *positional, *keywords]


Fixed = dict[object, _Carrier]
"""A handler's functions that carry the same in every call and attempt, such as the methods of a module's client."""

_MOST_FIXED = 1000
_SCALARS = frozenset(SCALARS)
_NONE: Set[str] = frozenset()
_SHOWN_BYTES = 4000
_UNBOUND = node("unbound", None, "<unbound>")


class Ambient:
    """What a feature gives a handler beside its context. Like that, it counts for nothing in a call's arguments."""


@dataclass(slots=True, repr=False)  # its snapshots may be secrets
class Given:
    """The arguments of one call, as they were when it was made."""

    digest: str  # empty if nothing counts; else 32 hex digits for them all, and 4 for each to tell which differ
    keys: Set[str]
    drawn: Set[str]
    _snapshots: Sequence[Any]
    _names: Callable[[int], list[str]]  # few calls are ever shown, so names are found on demand
    loan: Loan | None = None  # if the call could change any of them
    is_simple: bool = False  # they are scalars, for a function that carries the same in every call

    def changed_from(self, digest: str) -> list[str]:
        """The names of the arguments that differ from those of an earlier digest."""
        if digest == self.digest:
            return []
        names = self._names(len(self._snapshots))
        if len(digest) != len(self.digest):
            return names
        places = zip(names, range(32, len(digest), 4), strict=True)
        return [name for name, at in places if digest[at : at + 4] != self.digest[at : at + 4]] or names

    def shown(self) -> dict[str, Any]:
        """The arguments for a reviewer: plain JSON by parameter, bounded in size, with secrets masked."""
        return shown(zip(self._names(len(self._snapshots)), self._snapshots, strict=True), _SHOWN_BYTES)


class Arguments:
    """Digests the calls of one attempt. Instances of `ignored` count for nothing."""

    resources: Mapping[int, str] = {}
    """The names of what the lifespan holds, by id."""

    def __init__(self, handler: Callable[..., object], ignored: tuple[type, ...], fixed: Fixed | None = None) -> None:
        self.keys: set[str] = set()  # idempotency keys, which are masked and reported
        self.drawn: set[str] = set()  # drawn UUIDs, which count and are reported
        self.loans = Loans()
        self._handler = handler
        self._ignored = ignored
        self._fixed = {} if fixed is None else fixed

    def of(
        self, function: Callable[..., object], args: tuple[Any, ...], kwargs: Mapping[str, Any], is_undo: bool = False
    ) -> Given:
        inner = function.__func__ if type(function) is MethodType else function
        is_function = type(inner) is FunctionType
        fixed = self._fixed.get(function) if is_function else None
        if fixed is None or not self._are_simple((*args, *kwargs, *kwargs.values()) if kwargs else args):
            return self._read(function, args, kwargs, fixed, is_function, is_undo)
        names: Callable[[int], list[str]] = fixed.names
        if kwargs:
            names = partial(fixed.names, keywords=(keywords := sorted(kwargs)))
            args += tuple(map(_keyword, keywords, map(kwargs.get, keywords)))
        return Given(_digest(args, fixed.begun), _NONE, _NONE, fixed.heads + args, names, None, True)

    def _are_simple(self, values: Sequence[Any]) -> bool:
        """Whether each is its own snapshot."""
        if not _SCALARS.issuperset(map(type, values)):
            return False
        return not (self.keys or self.drawn) or all(type(it) is not str or len(it) < 32 for it in values)

    def _read(
        self,
        function: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        fixed: _Carrier | None,
        may_fix: bool,
        is_undo: bool,
    ) -> Given:
        call = _Call(self, fixed.layers if fixed else callables.layers(function))
        if (carrier := fixed) is None:
            carried, args, kwargs = call.opened(call.layers, args, kwargs)
            carrier = _Carrier(call.layers, carried)
        places = [place for place, value in enumerate(args) if call.counts(value)]
        keywords = sorted(name for name, value in kwargs.items() if call.counts(value))

        def read() -> Sequence[Any]:
            heads = tuple(call.snapshot(value, captured=True) for _, value in carrier.carried)
            if may_fix and call.fixed and not fixed:
                if len(self._fixed) >= _MOST_FIXED:
                    self._fixed.clear()
                carrier.heads, carrier.begun = heads, _marshalled(heads, _NOTHING)
                self._fixed[function] = carrier
            return (*heads, *(call.snapshot(args[place]) for place in places), *call.keywords(keywords, kwargs))

        given = call.given(read, partial(carrier.names, places=places, keywords=keywords))
        if call.is_blind:
            raise InvalidInput(
                "A replay cannot tell what is left in an iterator of `os.scandir` or `re.finditer`, or in a `sqlite3` "
                "cursor with unread rows. Pass a list."
            )
        if given.loan and call.iterators and not is_undo:  # which is given what its call was
            self.loans.lend(given.loan)
        return given

    def masked(self, work: partial[Any], mask: Callable[[str], str]) -> str:
        """The digest of a call, with each text, number, time and id as `mask` rewrites it."""
        call = _Masked(self, callables.layers(work.func), mask)
        carried, args, kwargs = call.opened(call.layers, work.args, work.keywords)
        keywords = sorted(name for name, value in kwargs.items() if call.counts(value))

        def read() -> Sequence[Any]:
            heads = [call.snapshot(value, captured=True) for _, value in carried]
            return (*heads, *map(call.snapshot, filter(call.counts, args)), *call.keywords(keywords, kwargs))

        return call.given(read, lambda _: []).digest

    def of_value(self, value: object) -> Given:
        """A stated identity, or a mapping whose members are separate arguments."""
        call = _Call(self, [])
        if isinstance(value, dict) and all(type(name) is str for name in value):
            names = sorted(name for name in value if call.counts(value[name]))
            return call.given(partial(call.keywords, names, value), lambda _: names)
        if isinstance(value, Mapping) and not isinstance(value, dict) and not hasattr(value, "multi_items"):
            return self.of_value(dict(value))
        return call.given(lambda: [call.snapshot(value)], lambda _: ["identity"])

    @cached_property
    def _functions(self) -> list[FunctionType]:
        """The handler and its decorators, from the inside out."""
        return [layer for layer in map(callables.body, reversed(callables.layers(self._handler))) if layer]

    @cached_property
    def _assigned(self) -> frozenset[str]:
        """A name that the handler assigns to is its variable, wherever it lives."""
        return frozenset().union(*(assigned(function.__code__) for function in self._functions))


class _Call(Reader):
    def __init__(self, arguments: Arguments, layers: list[Any]) -> None:
        super().__init__(arguments._ignored, arguments.keys, arguments.drawn)
        self.layers = layers
        self.fixed = True  # nothing that the function carries can change
        self._arguments = arguments

    def counts(self, value: object) -> bool:
        return not issubclass(type(value), self.ignored)

    def keywords(self, names: list[str], values: Mapping[str, Any]) -> list[Node]:
        snapshots = [self.snapshot(values[name]) for name in names]
        return [_keyword(self._text(name), each) for name, each in zip(names, snapshots, strict=True)]

    def given(self, read: Callable[[], Sequence[Any]], names: Callable[[int], list[str]]) -> Given:
        snapshots, loan = read(), None
        if were := self.met:
            if earlier := self._arguments.loans.earlier(were):
                self.instead, self.met, self.roots = earlier, {}, []
                snapshots = read()
            values = [each.view if type(each) is Node and each.kind == "keyword" else each for each in snapshots]
            loan = Loan(were, self.met, values, self._look, self.iterators)
        return Given(_digest(snapshots), self.keys or _NONE, self.drawn or _NONE, snapshots, names, loan)

    def _look(self) -> Met:
        again = _Call(self._arguments, self.layers)
        for root in self.roots:
            again.snapshot(*root)
        return again.met

    def named(self, value: object) -> Node | None:
        name = self._name(value)
        return _environment(name) if name else None

    def captured(self, value: object, room: int) -> Any:
        return value if type(value) is Node else super().captured(value, room)

    def function(self, value: Any, room: int) -> Node:
        carried, args, kwargs = self.opened(callables.layers(value), (), {})
        name = callables.function_name(value).rpartition("<locals>.")[2]  # so the handler can be renamed
        parts = [[self.captured(each, room - 1) for _, each in carried], self.read((args, kwargs), room - 1)]
        return node("function", (name, parts), f"<{name}>")

    def opened(
        self, layers: list[Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[list[tuple[str, Any]], tuple[Any, ...], Mapping[str, Any]]:
        """What a function carries, by name, and its arguments with those of its partials."""
        carried: list[tuple[str, Any]] = []
        lasting = False  # from this layer inwards, all was made before the attempt
        for layer in layers:
            cls = type(layer)
            if issubclass(cls, partial):
                args, kwargs, self.fixed = (*layer.args, *args), {**layer.keywords, **kwargs}, False
            elif cls in METHODS:
                owner = layer.__self__
                if owner is not None and not issubclass(type(owner), ModuleType) and self.counts(owner):
                    name = None if immutable(owner) or issubclass(type(owner), type) else self.named(owner)
                    carried.append(("self", name or owner))
                    lasting, self.fixed = lasting or bool(name), self.fixed and bool(name)
            elif lasting or issubclass(cls, type) or hasattr(cls, "__objclass__") or callables.is_declared(layer):
                lasting = True
            elif cls is FunctionType:
                carried += self._closed_over(layer, layers)
                lasting = self._name(layer) is not None if "__wrapped__" in vars(layer) else False
            else:
                carried.append(("self", layer))
                lasting, self.fixed = self._name(layer) is not None, False
        return [(name, value) for name, value in carried if self.counts(value)], args, kwargs

    def _closed_over(self, function: FunctionType, layers: list[Any]) -> list[tuple[str, Any]]:
        code = function.__code__
        held = dict.fromkeys(code.co_freevars, _UNBOUND) | closure(function)
        held |= zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
        held |= function.__kwdefaults__ or {}
        self.fixed = False  # to remember it would keep every lambda of the attempt alive
        own = {*map(id, layers)}
        found = [(name, held[name]) for name in callables.variables(code) if name in held and id(held[name]) not in own]
        inside = tuple(f"{each.__code__.co_qualname}.<locals>." for each in self._arguments._functions[:1])
        if not found or code.co_qualname.startswith(inside) or (bound := self._name(function)) is None:
            return found
        # The function outlives the attempt, and so does all that it holds.
        defined = [function, *(value for _, value in found if type(value) is FunctionType)]
        if all(each.__name__ != bound.rpartition(".")[2] for each in defined):
            return [("self", _environment(bound))]  # one of several that a factory may have made
        if function.__name__ != code.co_name or function.__name__ != bound.rpartition(".")[2]:
            return []  # a decorator's state
        return [
            (name, value)
            for name, value in found
            if name in self._arguments._assigned or (immutable(value) and name not in assigned(code))
        ]

    def _name(self, value: object) -> str | None:
        resource = self._arguments.resources.get(id(value))
        return resource or _find(self._enclosing, value) or _find(self._globals, value)

    @cached_property
    def _enclosing(self) -> _Index:
        scopes = list(map(closure, self._arguments._functions))
        # A declared step hands the context the function that it wraps.
        wrapped = [{name: attributes(it).get("__wrapped__", it) for name, it in scope.items()} for scope in scopes]
        return self._index([("", scope) for scope in (*scopes, *wrapped)])

    @cached_property
    def _globals(self) -> _Index:
        """Made for each call, because a global may be bound on first use."""
        own = [function.__globals__ for function in self._arguments._functions[:1]]
        others = [body.__globals__ for body in map(callables.body, self.layers[-1:]) if body]
        scopes = [*own, *others, *map(closure, self._arguments._functions[:1])]
        modules = [vars(each) for scope in scopes for each in list(scope.values()) if type(each) is ModuleType]
        others += [
            each for each in modules if each.get("__name__", "").partition(".")[0] not in sys.stdlib_module_names
        ]
        # Two modules may each have a `client`, so only the handler's names go unqualified.
        distant = {
            id(scope): (f"{scope.get('__name__')}.", scope) for scope in others if not own or scope is not own[0]
        }
        return self._index([*(("", scope) for scope in own), *distant.values()])

    def _index(self, scopes: list[tuple[str, dict[str, Any]]]) -> _Index:
        """Each scope's prefix, and the first name there of each object."""
        index = []
        for prefix, scope in scopes:
            held = scope.copy()
            for name in () if prefix else self._arguments._assigned:
                held.pop(name, None)
            index.append((prefix, dict(zip(map(id, reversed(held.values())), reversed(held), strict=True))))
        return index


class _Masked(_Call):
    def __init__(self, arguments: Arguments, layers: list[Any], mask: Callable[[str], str]) -> None:
        super().__init__(arguments, layers)
        self._mask, self._verbatim = mask, set()

    def read(self, value: Any, room: int) -> Any:
        if type(value) is float or (type(value) is int and value.bit_length() <= 128):
            return value if (masked := self._mask(text := str(value))) == text else node("masked", masked, masked)
        return self._text(value) if type(value) is str else super().read(value, room)

    def _text(self, text: str) -> Any:
        return super()._text(self._mask(text))


def _find(index: _Index, value: object) -> str | None:
    return next((f"{prefix}{names[id(value)]}" for prefix, names in index if id(value) in names), None)


def _keyword(name: object, snapshot: object) -> Node:
    return node("keyword", (name, snapshot), snapshot)


def _digest(snapshots: Sequence[Any], begun: tuple[bytes, int] = _NOTHING) -> str:
    """`begun` stands for the snapshots before these."""
    whole, checks = _marshalled(snapshots, begun)
    return blake2b(whole, digest_size=16).hexdigest() + hex(checks)[3:] if whole else ""


def _marshalled(snapshots: Sequence[Any], begun: tuple[bytes, int]) -> tuple[bytes, int]:
    whole, checks = begun
    for snapshot in snapshots:
        whole += (piece := dumps(snapshot, FORMAT))
        checks = checks << 16 | crc_hqx(piece, 0)
    return whole, checks


@lru_cache(maxsize=1024)
def _environment(name: str) -> Node:
    return node("environment", name, f"<{name}>")
