"""Checks and converts arguments and results by the type hints of users' functions."""

import inspect
import json
from collections.abc import Callable
from functools import partial
from types import CodeType, SimpleNamespace
from typing import Any, NotRequired, cast, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from runlane.schemas import values
from runlane.schemas.errors import InvalidInput, suggestion

_UNCHECKED = (Any, object, type(None))


class Signature:
    """A handler's parameters after the first, and its result."""

    def __init__(self, function: Callable[..., object], name: str) -> None:
        self._name = name
        signature = inspect.signature(function)
        rest = list(signature.parameters.values())[1:]
        named = [p for p in rest if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._names = [p.name for p in named]
        try:
            hints = {p.name: _resolved(p.annotation, function) for p in named}
            fields = {p.name: hints[p.name] if p.default is p.empty else NotRequired[hints[p.name]] for p in named}
            arguments = cast(Any, TypedDict)("Arguments", fields)
            takes_any = any(p.kind is p.VAR_KEYWORD for p in rest)
            arguments.__pydantic_config__ = ConfigDict(extra="allow" if takes_any else "forbid")
            self._arguments: TypeAdapter[dict[str, Any]] = TypeAdapter(arguments)
            self._result = _result_adapter(function)
        except (NameError, PydanticUserError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise InvalidInput(f"The type hints of task {name!r} cannot be read as JSON: {cause}.") from None

    def arguments(self, text: str) -> dict[str, Any]:
        try:
            return self._arguments.validate_json(text)
        except ValidationError as error:
            raise InvalidInput(f"The args do not fit {self._name}: {self._faults(error, 'args')}") from None

    def result(self, returned: object, limit: int) -> str:
        if self._result is not None:
            try:
                returned = self._result.validate_python(returned)
            except ValidationError as error:
                faults = self._faults(error, "result")
                raise InvalidInput(f"The result does not fit the return type of {self._name}: {faults}") from None
        return values.encode(returned, "result", limit=limit)

    def _faults(self, error: ValidationError, whole: str) -> str:
        """Places and reasons only: the values may be secret."""
        return " ".join(
            f"{'.'.join(map(str, fault['loc'])) or whole}: {fault['msg']}."
            + (suggestion(str(fault["loc"][-1]), self._names) if fault["type"] == "extra_forbidden" else "")
            for fault in error.errors()[:10]
        )


# By code, since closures are made anew in every run. The hint is kept too: closures of one code may differ in it.
_step_adapters: dict[CodeType, tuple[object, TypeAdapter[Any] | None]] = {}


def step_value(text: str, function: Callable[..., object]) -> Any:
    """A step's stored result, in the type that `function` declares if it fits that, and else as plain JSON."""
    if adapter := _step_adapter(function):
        try:
            return adapter.validate_json(text, strict=True)
        except ValidationError:
            pass  # the work is done and stored, so a stale hint must not fail it
    return json.loads(text)


def _step_adapter(function: Callable[..., object]) -> TypeAdapter[Any] | None:
    while isinstance(function, partial):
        function = function.func
    inner = inspect.unwrap(function)
    hint = getattr(inner, "__annotations__", {}).get("return")
    if hint is None or (code := getattr(inner, "__code__", None)) is None:
        return None
    known = _step_adapters.get(code)
    if known is None or known[0] != hint:
        try:
            known = hint, _result_adapter(function)
        except (NameError, PydanticUserError):
            known = hint, None
        _step_adapters[code] = known
    return known[1]


def _result_adapter(function: Callable[..., object]) -> TypeAdapter[Any] | None:
    hint = _resolved(inspect.signature(function).return_annotation, function)
    return None if hint in _UNCHECKED else TypeAdapter(hint)


def _resolved(annotation: object, function: Callable[..., object]) -> Any:
    """One at a time, so that a `Context` imported only for type checking is no obstacle."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    return get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}), include_extras=True)["hint"]
