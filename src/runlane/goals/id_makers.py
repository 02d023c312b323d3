"""Whether a handler makes random ids: by itself, in the application's code that it uses, or as a field's default."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, get_args, get_type_hints

from runlane.schemas.values.classes import attributes
from runlane.workers import reach
from runlane.workers.replay import callables

_MAKERS = frozenset({"uuid1", "uuid4", "uuid6", "uuid7", "token_hex"})
_IMPLIED = frozenset({"__init__", "__post_init__", "model_post_init", "__call__"})
_MOST_VALUES = 2000


def makes_ids(handler: Callable[..., object], effect: Callable[..., object]) -> bool:
    """An id that the `effect` itself makes is not among its arguments, so its code does not count."""
    walk, fresh = _Walk(handler), [handler]
    seen = {id(it): it for it in callables.layers(effect)}
    with suppress(Exception):  # such as a hint that names what is imported only for type checkers
        fresh += get_type_hints(callables.layers(handler)[-1]).values()
    while fresh and len(seen) < _MOST_VALUES and not walk.names & _MAKERS:
        found: list[Any] = []
        for value in fresh:
            seen[id(value)] = value
            with suppress(Exception):  # it is not what it looked like
                found += walk.used_by(value)
        found += [members[name] for members in walk.namespaces for name in walk.names & members.keys()]
        fresh = list({id(it): it for it in found if id(it) not in seen}.values())
    return bool(walk.names & _MAKERS)


class _Walk:
    def __init__(self, handler: Callable[..., object]) -> None:
        self._is_own = reach.own_modules(handler)
        self.names = set(_IMPLIED)
        """Those that the code so far uses. Only the members of these names are followed."""
        self.namespaces: list[Any] = []

    def used_by(self, value: Any) -> Iterator[Any]:
        cls = type(value)
        if cls in (FunctionType, BuiltinFunctionType):
            self.names |= {value.__name__} & _MAKERS  # whatever it was imported as
        if cls is FunctionType:
            yield from (*callables.closure(value).values(), attributes(value).get("__wrapped__"))
            if self._is_own(value.__globals__["__name__"]):
                self.names |= (names := reach.names_in(value.__code__))
                yield from (value.__globals__.get(name, sys.modules.get(name)) for name in names)
                yield from (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        elif cls in (MethodType, classmethod, staticmethod, property, partial):
            yield from (getattr(value, name, None) for name in ("__func__", "__self__", "fget", "func"))
        elif cls is ModuleType:
            self.namespaces += [vars(value)] if self._is_own(value.__name__) else []
        elif issubclass(cls, type):
            for own in (vars(base) for base in value.__mro__ if self._is_own(base.__module__)):
                self.namespaces.append(own)
                for field in (own.get("__pydantic_fields__") or own.get("__dataclass_fields__") or {}).values():
                    yield from (field.default_factory, getattr(field, "annotation", None) or field.type)
        elif self._is_own(cls.__module__):
            self.namespaces.append(attributes(value))
            yield cls
        elif cls.__module__ in ("types", "typing"):
            yield from get_args(value)
