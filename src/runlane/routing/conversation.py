"""Reads messages into turns. Only what is visible is kept: texts, and the tools' names and statuses.

System prompts, reasoning, tool arguments and tool results count towards the size of a request and go no further.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from runlane.schemas.errors import InvalidInput
from runlane.schemas.spec import listing
from runlane.schemas.values import UNSTORABLE

Step = dict[str, str]

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_TEXT_PARTS = ("text", "input_text", "output_text")
IMAGE_PARTS = ("image", "image_url", "input_image")
FILE_PARTS = ("input_audio", "file", "input_file", "document")
_UNREAD = frozenset({"type", "role", "id", "signature", "encrypted_content", "cache_control"})
_TOKENS_PER_MESSAGE = 4
TOKENS_PER_ATTACHMENT = 1000


@dataclass(slots=True)
class Turn:
    user: str
    replies: list[list[Step]] = field(default_factory=list)
    """What each message after the user's shows."""


class Conversation:
    def __init__(self, messages: Sequence[object]) -> None:
        self.turns: list[Turn] = []
        self.needs: set[str] = set()
        self.tokens = 0
        self.outline: list[str | list[object]] = []
        """For each message but the system's: a user's text, or else its length and the ids of its calls."""
        self.before_answer = 0
        """How many of those come before the assistant's latest answer, which may be several messages."""
        self._is_answering = False
        self._tools: dict[str, str] = {}
        for number, message in enumerate(messages):
            self._take(message, f"messages[{number}]")
        self.turns = self.turns or [Turn("")]
        self.current = self.turns[-1]
        """There is always one, though its user message may be empty."""

    def _take(self, message: object, place: str) -> None:
        role, content = _get(message, "role"), _get(message, "content")
        if role not in _ROLES:
            raise InvalidInput(f"{place} must be an object whose role is {listing(_ROLES, 'or')}.")
        parts = content if isinstance(content, (list, tuple)) else [] if content is None else [content]
        calls = _get(message, "tool_calls") or ()
        if not isinstance(calls, (list, tuple)):
            raise InvalidInput(f"{place}.tool_calls must be a list, not {type(calls).__name__}.")
        self.tokens += _TOKENS_PER_MESSAGE + sum(map(_tokens, [*parts, *calls]))
        if any(_kind(part) in IMAGE_PARTS for part in parts):
            self.needs.add("images")
        if role in ("system", "developer"):
            return
        if role == "assistant" and not self._is_answering:
            self.before_answer = len(self.outline)
        self._is_answering = role == "assistant"
        if role in ("tool", "function"):
            self._reply([self._result(message, "tool_call_id")])
            return

        calls = [*calls, *(part for part in parts if _kind(part) == "tool_use")]
        for call in calls:
            self.needs.add("tools")
            self._tools[str(_get(call, "id"))] = str(_get(_get(call, "function"), "name") or _get(call, "name"))
        text = UNSTORABLE.sub("\ufffd", "\n".join(filter(None, map(_text, parts))))
        if role == "assistant":
            self._reply([{"assistant": text}] if text else [], len(text), *(str(_get(it, "id")) for it in calls))
        elif results := [self._result(part, "tool_use_id") for part in parts if _kind(part) == "tool_result"]:
            self._reply(results)  # some APIs return tool results in the user's role
        else:
            self.turns.append(Turn(text))
            self.outline.append(text)

    def _result(self, result: object, id_field: str) -> Step:
        self.needs.add("tools")
        name = _get(result, "name") or self._tools.get(str(_get(result, id_field)), "unknown")
        status = _get(result, "status") or ("error" if _get(result, "is_error") else "returned")
        return {"tool": _short(name), "status": _short(status)}

    def _reply(self, steps: list[Step], *marks: object) -> None:
        self.outline.append([*marks])
        self.turns = self.turns or [Turn("")]
        self.turns[-1].replies.append(steps)


def _get(holder: object, name: str) -> Any:
    """SDKs give their own message objects back, and callers append those beside plain dicts."""
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _kind(part: object) -> Any:
    return "text" if isinstance(part, str) else _get(part, "type")


def _text(part: object) -> str | None:
    text = part if isinstance(part, str) else _get(part, "text") if _kind(part) in _TEXT_PARTS else None
    return text if isinstance(text, str) else None


def _short(value: object) -> str:
    return UNSTORABLE.sub("\ufffd", str(value)[:100])


def _tokens(part: object) -> int:
    if _kind(part) in (*IMAGE_PARTS, *FILE_PARTS):
        return TOKENS_PER_ATTACHMENT
    return tokens_in(_text(part) or str(part))


def size(value: object, needs: set[str] | None = None) -> int:
    """An estimate of the tokens in any JSON. Images in it are added to `needs`."""
    if isinstance(value, str):
        return tokens_in(value)
    if isinstance(value, list):
        return sum(size(item, needs) for item in value)
    if not isinstance(value, dict):
        return 0
    if (kind := value.get("type")) in IMAGE_PARTS and needs is not None:
        needs.add("images")
    if kind in IMAGE_PARTS or kind in FILE_PARTS:
        return TOKENS_PER_ATTACHMENT
    return sum(size(item, needs) for key, item in value.items() if key not in _UNREAD)


def tokens_in(text: str) -> int:
    """An estimate: four ASCII characters to a token, and a token for any other character."""
    plain = len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + len(text) - plain
