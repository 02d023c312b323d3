"""Stores a Python value so that it comes back as it went in.

A packed value is two JSON texts. `text` is its usual form, which people, SQL and HTTP clients read. `types` is what
else it takes to restore it: its "shape" (see `shapes`), the names of its "enums" members, and a "patch" wherever the
usual form is not the value's own data, as when a serializer rounds a field. Nothing is unpickled, and no user code
is imported.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import RootModel, ValidationError

from runlane.schemas.errors import InvalidInput
from runlane.schemas.values import classes, encoding, hinted, shapes
from runlane.schemas.values.encoding import MAX_BYTES, Refused, to_json
from runlane.schemas.values.restoring import Restorer, by_key


class Packed(NamedTuple):
    text: str
    types: str | None
    """None if the value is plain JSON."""


class Stale(Exception):
    """The code has changed so that a stored value cannot be restored."""


def pack(value: object, field: str, *, limit: int = MAX_BYTES) -> Packed:
    """Raises `InvalidInput` with the place of whatever cannot be stored, or would come back changed."""
    return round_trip(value, field, limit=limit)[0]


def round_trip(value: object, field: str, *, limit: int = MAX_BYTES) -> tuple[Packed, Any]:
    """As `pack`, with the copy that unpacking gives."""
    text, is_plain = encoding.written(value, field, limit)
    if is_plain:
        return Packed(text, None), value if type(value) in encoding.SCALARS else json.loads(text)
    return _typed(value, text, field, limit)


def pack_leniently(value: object, field: str, *, limit: int = MAX_BYTES) -> Packed:
    """For a value that is mostly read as JSON. If only its Python form is lost, that is left for `unpack` to say."""
    text, is_plain = encoding.written(value, field, limit)
    try:
        return Packed(text, None) if is_plain else _typed(value, text, field, limit)[0]
    except InvalidInput as error:
        return Packed(text, to_json({"lost": encoding.printable(str(error))}))


def pack_arguments(args: object, limit: int = MAX_BYTES) -> Packed:
    """A handler's arguments, from a mapping or from the fields of a model or dataclass."""
    given: Any = dict(args) if type(args) is not dict and isinstance(args, Mapping) else args
    text, is_plain = encoding.written(given, "args", limit)
    if not text.startswith("{"):
        raise InvalidInput(f"args must map the handler's parameter names to values, not be a {type(args).__name__}.")
    if is_plain:
        return Packed(text, None)
    while isinstance(given, RootModel):
        given = given.root
    members = json.loads(text)
    names: dict[str, str] = {}
    if isinstance(given, Mapping):
        members |= {key: item for key, item in given.items() if type(key) is str and key in members}
    elif classes.is_record(type(given)):
        try:
            for name, key, item, role, _ in shapes.held_by(given):
                if key in members and role != "private":
                    members[key] = item
                    names |= {key: name} if key != name else {}
        except Refused as refusal:
            raise InvalidInput(refusal.about("args")) from None
    return _typed(members, text, "args", limit, names)[0]


def unpack(text: str, types: str | None, hint: Any = Any, *, near: Iterable[type] = (), field: str = "value") -> Any:
    """The value as it was packed, or `Stale`. `hint` and `near` only say where to look for its classes first."""
    if types is None:
        return json.loads(text)
    return Received.of(text, types).restored([*hinted.of(hint).reachable, *near], field)


def conform(text: str, types: str | None, hint: Any, field: str) -> Any:
    """A value from outside: as it was sent if that fits `hint`, and else its JSON as validated by `hint`."""
    received, expected = Received.of(text, types), hinted.of(hint)
    if "lost" in received.types and expected.has_records:
        raise InvalidInput(received.types["lost"])
    with suppress(Stale):
        return received.as_sent(expected)
    try:
        return expected.validated(received.usual, is_json=True)
    except Refused as refusal:
        raise InvalidInput(refusal.about(field)) from None
    except ValidationError as error:
        raise InvalidInput(f"{field} does not fit its type: {hinted.faults(error, 'value')}") from None


class Received(NamedTuple):
    """A packed value, parsed."""

    usual: Any
    types: dict[str, Any]

    @classmethod
    def of(cls, text: str, types: str | None) -> "Received":
        return cls(json.loads(text), json.loads(types) if types else {})

    def restored(self, near: Iterable[type], field: str = "value", found: dict[str, type] | None = None) -> Any:
        if "lost" in self.types:
            raise Stale(f"Only its JSON was stored, because: {self.types['lost']}")
        try:
            data = _patched(self.usual, self.types.get("patch"))
            return Restorer(self.types.get("enums", {}), near, found).restore(self.types.get("shape"), data)
        except Refused as refusal:
            raise Stale(refusal.about(field)) from None
        except (LookupError, TypeError, AttributeError):
            raise Stale(f"{field} does not match the types that were stored with it.") from None

    def as_sent(self, expected: hinted.Hint) -> Any:
        """Raises `Stale` if the JSON is all there is to go by."""
        if self.types.get("shape") or self.types.get("patch"):
            value = self.restored(expected.reachable)
            with suppress(ValidationError):
                return expected.exactly(value)
            if expected.has_records:  # such as a dict around models, whose validators have already run
                with suppress(*hinted.MISFITS):
                    return expected.validated(value, is_json=False)
        raise Stale

    def members(self, names: Iterable[str]) -> dict[str, "Received"]:
        """Each of `pack_arguments`' arguments. A model's field goes by its own name if that is one of `names`."""
        shape, patch = self.types.get("shape"), self.types.get("patch")
        each, patches = by_key(shape[2] if shape else ("all", None)), patch[1] if patch else {}
        wanted, enums = set(names), self.types.get("enums", {})
        renamed = {key: name for key, name in self.types.get("names", {}).items() if name in wanted}
        return {
            renamed.get(key, key): Received(usual, {"shape": each[key], "patch": patches.get(key), "enums": enums})
            for key, usual in self.usual.items()
        }


def _typed(value: object, text: str, field: str, limit: int, names: object = None) -> tuple[Packed, Any]:
    describer = shapes.Describer(limit)
    try:
        shape, data = describer.describe(value)
        usual = json.loads(text)
        patch = None if to_json(data) == text else _patch(usual, data)
        parts = {"shape": shape, "enums": describer.enums, "patch": patch, "names": names}
        parts = {name: part for name, part in parts.items() if part}
        types = to_json(parts) if parts else None
        encoding.check_size(text + (types or ""), limit)
        return Packed(text, types), Received(usual, json.loads(types or "{}")).restored((), field, describer.classes)
    except Refused as refusal:
        raise InvalidInput(refusal.about(field)) from None
    except Stale as stale:
        raise InvalidInput(str(stale)) from None


def _patch(usual: Any, data: Any) -> list[Any] | None:
    """What turns `usual` into `data`: ["is", data], or ["in", patches by key or index], or nothing."""
    if isinstance(usual, dict) and isinstance(data, dict) and list(data)[: len(usual)] == list(usual):
        inner = {key: _patch(usual.get(key, ...), item) for key, item in data.items()}
    elif isinstance(usual, list) and isinstance(data, list) and len(usual) == len(data):
        inner = {str(place): _patch(usual[place], item) for place, item in enumerate(data)}
    else:
        return None if usual is not ... and to_json(usual) == to_json(data) else ["is", data]
    inner = {key: patch for key, patch in inner.items() if patch}
    return ["in", inner] if inner else None


def _patched(usual: Any, patch: Any) -> Any:
    if patch is None or patch[0] == "is":
        return patch[1] if patch else usual
    if isinstance(usual, list):
        return [_patched(item, patch[1].get(str(place))) for place, item in enumerate(usual)]
    return usual | {key: _patched(usual.get(key), inner) for key, inner in patch[1].items()}
