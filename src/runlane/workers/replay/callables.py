"""What a user's callable is made of: its partials, methods and decorators, and the variables that it holds."""

import dis
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, MethodWrapperType
from typing import Any

from runlane.schemas.values.classes import attributes, look_up

METHODS = (MethodType, BuiltinMethodType, MethodWrapperType, type(re.compile("").match))  # `types` lacks the last


def layers(function: Any) -> list[Any]:
    """A callable, and each that it wraps in turn."""
    found: list[Any] = []
    while function is not None and not any(function is layer for layer in found):
        found.append(function)
        if issubclass(type(function), partial):
            function = function.func
        elif type(function) is MethodType:
            function = function.__func__
        elif type(function) is not FunctionType and hasattr(type(function), "__wrapped__"):  # such as a proxy
            function = getattr(function, "__wrapped__", None)
        else:
            function = attributes(function).get("__wrapped__")
    return found


def passed_through(function: object) -> Iterator[Any]:
    """Its layers, and after each callable object those of its `__call__`."""
    for layer in layers(function):
        yield layer
        if not isinstance(layer, (FunctionType, type)):
            yield from layers(body(layer))


def closure(function: object) -> dict[str, Any]:
    found = {}
    if isinstance(function, FunctionType):
        for name, cell in cells(function):
            with suppress(ValueError):  # not bound yet
                found[name] = cell.cell_contents
    return found


def held_by(function: object) -> list[Any]:
    """It, and all that its layers, variables and bound arguments lead to. What a module declares is not entered."""
    found: list[Any] = [function]
    for it in found:  # the list grows meanwhile
        inner = layers(it) if callable(it) else []
        if type(it) is FunctionType and not is_declared(it):
            inner += *closure(it).values(), *(it.__defaults__ or ()), *(it.__kwdefaults__ or {}).values()
        elif issubclass(type(it), partial):
            inner += *it.args, *it.keywords.values()
        elif type(it) in METHODS:
            inner.append(it.__self__)
        found += [each for each in inner if not any(each is other for other in found)]
    return found


def cells(function: FunctionType) -> Iterator[tuple[str, CellType]]:
    return zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


def body(layer: Any) -> FunctionType | None:
    """The Python function that runs when this layer is called."""
    called = layer if type(layer) is FunctionType else getattr(type(layer), "__call__", None)  # noqa: B004
    return called if type(called) is FunctionType else None


def function_name(function: Callable[..., object]) -> str:
    """`module.qualname`, through partials and wrappers."""
    inner = layers(function)[-1]
    if not (issubclass(type(inner), (FunctionType, type, *METHODS)) or hasattr(type(inner), "__objclass__")):
        inner = type(inner)
    owner = getattr(inner, "__objclass__", type(inner.__self__) if type(inner) in METHODS else None)
    return f"{getattr(inner, '__module__', None) or getattr(owner, '__module__', '')}.{inner.__qualname__}"


def is_declared(layer: Any) -> bool:
    """Whether it was defined, and perhaps decorated, at the top of a module or of a class there."""
    if type(layer) is FunctionType:
        if "<" not in layer.__code__.co_qualname:
            return True
        module, name = layer.__module__, layer.__qualname__
    else:
        module, name = attributes(layer).get("__module__", ""), attributes(layer).get("__qualname__", "<")
    return "<" not in name and any(each is layer for each in layers(look_up(module, name)))


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


@lru_cache(maxsize=4096)
def assigned(code: CodeType) -> frozenset[str]:
    """The names that it assigns to under `global` or `nonlocal`."""
    return frozenset(
        each.argval
        for each in instructions(code)
        if each.opname == "STORE_GLOBAL" or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
    )


@lru_cache(maxsize=4096)
def variables(code: CodeType) -> list[str]:
    """The names under which a function may hold values, in the order in which they count.

    A lambda is a call written in place, so `lambda: move(a, b)` is not `lambda: move(b, a)` and the order is that of
    use. For a `def` it is that of the names, which stays when the body is edited.
    """
    names = sorted({*code.co_freevars, *code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]} - {"__class__"})
    if code.co_name != "<lambda>":
        return names
    uses = [
        ((each.positions.lineno or 0, each.positions.col_offset or 0), each.argval)
        for each in instructions(code)
        if each.opname.startswith(("LOAD_DEREF", "LOAD_FAST")) and each.positions and each.positions.end_col_offset != 0
    ]
    uses.sort(key=lambda use: use[0])
    used = [name for _, loaded in uses for name in (loaded if isinstance(loaded, tuple) else [loaded])]
    return [name for name in dict.fromkeys([*used, *names]) if name in names]


def parameters(chain: list[Any]) -> tuple[str, ...]:
    """The names of the positional parameters that a caller of these layers fills."""
    inner, skipped = chain[-1], sum(type(layer) is MethodType for layer in chain)
    if issubclass(type(inner), type):
        inner, skipped = inner.__init__, 1
    if (called := body(inner)) is None:
        return ()
    code = (body(layers(called)[-1]) or called).__code__
    return code.co_varnames[skipped + (called is not inner) : code.co_argcount]
