"""What may be published to a slot: one JSON object that every parser reads alike."""

import json
from typing import Any, NoReturn

from runlane.schemas.errors import InvalidInput
from runlane.schemas.values import text_fault

MAX_BYTES = 2**20
MAX_DEPTH = 32


def one_object(text: object, field: str) -> str:
    """Gives the text back as it is, since its digest is of these very bytes."""
    if not isinstance(text, str):
        raise InvalidInput(f"{field} must be JSON text, not {type(text).__name__}. Use json.dumps.")
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise InvalidInput(f"{field} is larger than 1 MiB.")
    try:
        # Numbers are left unread: their size is no concern of a check for presence.
        value = json.loads(text, object_pairs_hook=_members, parse_constant=_constant, parse_int=len, parse_float=len)
        if not isinstance(value, dict):
            raise InvalidInput("is not an object")
        _check_parts(value)
    except RecursionError:
        raise InvalidInput(f"{field} is nested more than {MAX_DEPTH} deep.") from None
    except InvalidInput as fault:
        raise InvalidInput(f"{field} {fault}.") from None
    except ValueError as error:
        raise InvalidInput(f"{field} is not one strict JSON object: {error}.") from None
    return text


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise InvalidInput(f"has the duplicate key {key!r:.80}")
        members[key] = value
    return members


def _constant(word: str) -> NoReturn:
    raise InvalidInput(f"contains {word}, which is not JSON")


def _check_parts(whole: dict[str, Any]) -> None:
    level: list[Any] = [whole]
    for _ in range(MAX_DEPTH):
        parts = [part for outer in level for part in ([*outer, *outer.values()] if isinstance(outer, dict) else outer)]
        if fault := text_fault("".join(part for part in parts if isinstance(part, str))):
            raise InvalidInput(fault)
        level = [part for part in parts if isinstance(part, (dict, list))]
    if level:
        raise InvalidInput(f"is nested more than {MAX_DEPTH} deep")
