"""What the gateway must know of each protocol: where a request goes, what is in it, and how an answer tells its use.

Nothing is translated. A body is only read, and a part that has another shape than expected counts as absent.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from runlane.ledger.ops import Row
from runlane.routing.conversation import size
from runlane.routing.demand import LEAST_THINKING, OUTPUT_LIMITS, Size
from runlane.routing.providers import is_at_openai, is_openais
from runlane.routing.request import Model, total
from runlane.schemas.errors import InvalidInput

_RESOURCES = frozenset({"file_id", "file_ids", "vector_store_ids", "container_id", "skill_id", "audio"})
# These hold a caller's or a model's own JSON, or citations. A provider looks nothing up from them.
_INERT = frozenset({"input", "input_examples", "arguments", "metadata", "annotations", "citations"})
_SCHEMAS = ("parameters", "schema")  # how their keys end
_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_OPENAI_CODES = {
    401: "invalid_api_key",
    402: "insufficient_quota",
    429: "rate_limit_exceeded",
    503: "server_is_overloaded",
}
_OF_THE_REQUEST = re.compile("invalid_|image|policy|context_length")  # in the code of a response that failed
_KEPT_CHARACTERS = 2000


@dataclass
class Said:
    """What an answer is known by when a later request repeats it: its last call's id, or else how its text begins."""

    call_id: str = ""
    text: str = ""

    def hear(self, part: object) -> None:
        """Takes a message, or any part or piece of one."""
        if isinstance(part, str):
            self.text += part[: _KEPT_CHARACTERS - len(self.text)]
        elif isinstance(part, list):
            for item in part:
                self.hear(item)
        elif isinstance(part, dict) and part.get("type") != "reasoning":
            self.hear([part.get("text"), part.get("content")])
            own = part.get("id" if part.get("type") == "tool_use" else "call_id")
            for id in (own, *(call.get("id") for call in _items(part.get("tool_calls")))):
                self.call_id = str(id or self.call_id)

    def __str__(self) -> str:
        return self.call_id or self.text.strip()


@dataclass
class Reading:
    """What an answer has shown so far."""

    usage: Row = field(default_factory=dict)
    has_use: bool = False
    """`usage` is the final count."""
    output: int = 0
    """An estimate of the tokens that have come."""
    may_end: bool = False
    has_ended: bool = False
    error: Row | None = None
    events: int = 0
    said: Said = field(default_factory=Said)
    tier: dict[str, str] = field(default_factory=dict)
    searches: int = 0
    stored: set[str] = field(default_factory=set)
    """The ids of what the provider keeps of it."""
    made: set[str] = field(default_factory=set)
    """Those of the files, audio and containers that it made, which are kept even if the answer is not."""

    def note_tier(self, holder: Row) -> None:
        self.tier |= {name: it for name in ("service_tier", "speed") if isinstance(it := holder.get(name), str)}


class Protocol(ABC):
    name: str
    title: str
    path: str
    """After `/v1`."""
    counting: str | None = None
    """The path that counts a request's tokens."""
    headers: tuple[str, ...] = ()
    """Those of the caller's that are passed on."""

    def messages(self, body: Row) -> list[Any]:
        """As the router reads them."""
        if not isinstance(messages := body.get("messages"), list):
            raise InvalidInput("messages must be a list.")
        return messages

    def stored(self, body: Row) -> list[object]:
        """The ids by which a request asks for something that the provider has kept."""
        return [*_resources(body)]

    def asking_for_use(self, body: Row) -> Row:
        """What to add to a request whose answer would not tell its use."""
        return {}

    def limiting(self, body: Row, model: Model, max_tokens: int) -> Row:
        """What to change in a request, so that no answer is longer than that."""
        names = [name for name in OUTPUT_LIMITS if _count(body, name)] or self._limit_names(model)
        return {name: min(_count(body, name) or max_tokens, max_tokens) for name in names}

    def _limit_names(self, model: Model) -> list[str]:
        """For a request that sets no limit of its own."""
        return []

    @abstractmethod
    def read(self, reading: Reading, answer: Row) -> None: ...

    @abstractmethod
    def read_event(self, reading: Reading, event: Row) -> None: ...

    @abstractmethod
    def counts(self, usage: Row) -> Row:
        """As `Model.used` takes them."""

    def error(self, status: int, message: str) -> tuple[int, Row]:
        """The status and the body. 402 is a spent budget."""
        kind = "insufficient_quota" if status == 402 else "server_error" if status >= 500 else "invalid_request_error"
        error = {"message": message, "type": kind, "param": None, "code": _OPENAI_CODES.get(status)}
        return 429 if status == 402 else status, {"error": error}

    def error_event(self, reading: Reading, message: str) -> Row:
        return self.error(502, message)[1]


class Chat(Protocol):
    name, title, path = "chat", "Chat Completions", "/chat/completions"

    def asking_for_use(self, body: Row) -> Row:
        options = body.get("stream_options") or {}
        is_silent = body.get("stream") and isinstance(options, dict) and not options.get("include_usage")
        return {"stream_options": options | {"include_usage": True}} if is_silent else {}

    def _limit_names(self, model: Model) -> list[str]:
        """OpenAI's reasoning models refuse the older name, and many other servers know only that."""
        is_own = is_openais(model.name) or model.provider == "azure" or (model.url and is_at_openai(model.url))
        return ["max_completion_tokens" if is_own else "max_tokens"]

    def read(self, reading: Reading, answer: Row) -> None:
        reading.may_end = reading.has_ended = isinstance(answer.get("choices"), list)
        self.read_event(reading, answer)

    def read_event(self, reading: Reading, event: Row) -> None:
        for choice in _items(event.get("choices")):
            reading.output += size(message := choice.get("delta") or choice.get("message"))
            reading.made.update(_resources(message, among=("audio",)))
            if not choice.get("index"):
                reading.said.hear(message)
            reading.may_end |= bool(choice.get("finish_reason"))  # some servers send no [DONE]
        if usage := _object(event.get("usage")):  # some servers send one with every chunk
            reading.usage, reading.has_use = usage, reading.may_end or not event.get("choices")
        reading.note_tier(event)
        reading.error = _error(event)

    def counts(self, usage: Row) -> Row:
        return _openai_counts(usage, "prompt", "completion")


class Responses(Protocol):
    name, title, path = "responses", "Responses", "/responses"
    counting: str | None = "/responses/input_tokens"
    headers = ("openai-beta",)

    def messages(self, body: Row) -> list[Any]:
        if body.get("background"):
            raise InvalidInput("background is not supported, since the gateway would not see what the call used.")
        if isinstance(given := body.get("input", []), str):
            return [{"role": "user", "content": given}]
        if not isinstance(given, list):
            raise InvalidInput("input must be a text or a list.")
        return list(self._as_messages(given))

    def _limit_names(self, model: Model) -> list[str]:
        return ["max_output_tokens"]

    def _as_messages(self, items: list[Any]) -> Iterator[Row]:
        for item in _items(items):
            kind, id = str(item.get("type")), item.get("call_id")
            if "role" in item:
                yield item
            elif kind.endswith(("_output", "_response")):
                yield {"role": "tool", "tool_call_id": id}
            elif kind.endswith("_call") and id:
                yield {"role": "assistant", "tool_calls": [{"id": id, "name": item.get("name") or kind}]}

    def stored(self, body: Row) -> list[object]:
        conversation = body.get("conversation")
        ids = [body.get("previous_response_id"), _object(conversation).get("id", conversation)]
        ids += [_object(body.get("prompt")).get("id"), *super().stored(body), *_resources(body.get("input"))]
        ids += [it["container"] for it in _items(body.get("tools")) if isinstance(it.get("container"), str)]
        for item in _items(body.get("input")):
            kind = item.get("type") or ("message" if "role" in item else "item_reference")
            is_whole = item.get("encrypted_content") or item.get("content")
            is_bare = item.keys() <= {"type", "id", "status"}
            if is_bare or kind == "item_reference" or (kind == "reasoning" and not is_whole):
                ids.append(item.get("id"))
        return [id for id in ids if id is not None]

    def read(self, reading: Reading, answer: Row) -> None:
        self._note_ids(reading, answer, *_items(answer.get("output")))
        reading.said.hear(answer.get("output"))
        reading.note_tier(answer)
        actions = (
            _object(it.get("action")) for it in _items(answer.get("output")) if it.get("type") == "web_search_call"
        )
        reading.searches = sum(it.get("type", "search") == "search" for it in actions)  # opening a page is free
        if usage := _object(answer.get("usage")):
            reading.usage, reading.has_use = usage, True
        else:
            reading.output = max(reading.output, size(answer.get("output")))
        reading.error, reading.has_ended = _error(answer), isinstance(answer.get("output"), list)

    def read_event(self, reading: Reading, event: Row) -> None:
        kind = event.get("type")
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self.read(reading, _object(event.get("response")))
            reading.has_ended = True
        elif kind == "error" or "error" in event:
            reading.error = _error(event) or event
        else:
            reading.output += size(event.get("delta"))
            self._note_ids(reading, _object(event.get("response")), _object(event.get("item")))

    def _note_ids(self, reading: Reading, *parts: Row) -> None:
        reading.stored |= {it["id"] for it in parts if isinstance(it.get("id"), str)}
        reading.made.update(_resources(list(parts), among=("container_id",)))

    def counts(self, usage: Row) -> Row:
        return _openai_counts(usage, "input", "output")

    def error_event(self, reading: Reading, message: str) -> Row:
        """The API's own fields, and the `error` at which its SDKs raise."""
        own = {"type": "error", "code": "server_error", "message": message, "param": None}
        return own | {"sequence_number": reading.events} | super().error_event(reading, message)


class Compaction(Responses):
    path, counting = "/responses/compact", None

    def _limit_names(self, model: Model) -> list[str]:
        return []

    def _note_ids(self, reading: Reading, *parts: Row) -> None:
        """Its output repeats the caller's items, whose ids prove nothing."""


class Messages(Protocol):
    name, title, path = "messages", "Messages", "/messages"
    counting, headers = "/messages/count_tokens", ("anthropic-version", "anthropic-beta")

    def stored(self, body: Row) -> list[object]:
        container = body.get("container")
        id = container.get("id") if isinstance(container, dict) else container
        return super().stored(body) + ([] if id is None else [id])

    def limiting(self, body: Row, model: Model, max_tokens: int) -> Row:
        changes, thinking = super().limiting(body, model, max_tokens), _object(body.get("thinking"))
        if (_count(thinking, "budget_tokens") or 0) >= max_tokens:
            changes["thinking"] = thinking | {"budget_tokens": max(max_tokens // 2, LEAST_THINKING)}
        return changes

    def read(self, reading: Reading, answer: Row) -> None:
        self._note(reading, answer, answer.get("usage"))
        reading.made.update(_resources(answer.get("content")))
        reading.said.hear(answer.get("content"))
        reading.has_use, reading.error = bool(reading.usage), _error(answer)
        reading.output = 0 if reading.has_use else size(answer.get("content"))
        reading.has_ended = isinstance(answer.get("content"), list)

    def read_event(self, reading: Reading, event: Row) -> None:
        match event.get("type"):
            case "message_start":
                self._note(reading, message := _object(event.get("message")), message.get("usage"))
            case "content_block_start":
                reading.made.update(_resources(event))
                reading.said.hear(event.get("content_block"))
            case "content_block_delta":
                reading.output += size(event.get("delta"))
                reading.said.hear(event.get("delta"))
            case "message_delta":
                self._note(reading, _object(event.get("delta")), event.get("usage"))
                reading.has_use = bool(event.get("usage"))
            case "message_stop":
                reading.has_ended = True
            case "error":
                reading.error = _error(event) or event

    def _note(self, reading: Reading, message: Row, usage: object) -> None:
        reading.usage |= {name: count for name, count in _object(usage).items() if count is not None}
        reading.note_tier(reading.usage)
        reading.searches = _count(reading.usage.get("server_tool_use"), "web_search_requests") or 0
        if isinstance(container := _object(message.get("container")).get("id"), str):
            reading.stored.add(container)

    def counts(self, usage: Row) -> Row:
        """Its `input_tokens` leaves out those of the cache, and its totals those of a compaction."""
        parts = [usage, *(it for it in _items(usage.get("iterations")) if it.get("type") == "compaction")]
        names = "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
        fresh, made, read, written = (total(_count(it, name) for it in parts) for name in names)
        for_an_hour = total(_count(it.get("cache_creation"), "ephemeral_1h_input_tokens") for it in parts)
        return {
            "input_tokens": None if fresh is None else fresh + (read or 0) + (written or 0),
            "output_tokens": made,
            "cache_read_tokens": read,
            "cache_write_tokens": written,
            "cache_write_1h_tokens": for_an_hour,
        }

    def error(self, status: int, message: str) -> tuple[int, Row]:
        kind = _ANTHROPIC_ERRORS.get(status, "api_error" if status >= 500 else _ANTHROPIC_ERRORS[400])
        return status, {"type": "error", "error": {"type": kind, "message": message}}


CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
PROTOCOLS = CHAT, RESPONSES, Compaction(), MESSAGES


def status_of(error: Row) -> int:
    """The status that an error would have had, if it had not come after a 200."""
    named = error.get("type"), error.get("code")
    names = (*_OPENAI_CODES.items(), *_ANTHROPIC_ERRORS.items())
    otherwise = 400 if _OF_THE_REQUEST.search(str(error.get("code"))) else 500
    if 400 <= (code := _count(error, "code") or 0) < 600:  # some servers have numbers of their own there
        return code
    return next((status for status, name in names if name in named), otherwise)


def last_answer(messages: list[Row]) -> str:
    """The latest of the assistant's that a request repeats. In Responses, one answer may be several messages."""
    said = Said()
    for is_assistants, alike in groupby(reversed(messages), lambda it: it.get("role") == "assistant"):
        if is_assistants:
            said.hear([*alike][::-1])
            break
    return str(said)


def size_of(body: Row, input: int) -> Size:
    found = Size(input, max(_count(body, name) or 0 for name in OUTPUT_LIMITS) or None, _count(body, "n") or 1)
    return found.for_reasoning() if _count(body.get("thinking"), "budget_tokens") else found


def _resources(value: object, among: Container[str] = _RESOURCES) -> Iterator[str]:
    """The ids, at any depth, of what lies in the provider's account."""
    if isinstance(value, list):
        for item in value:
            yield from _resources(item, among)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "skill_id" and value.get("type") == "anthropic":  # a built-in skill
                continue
            if key in among:
                ids = [_object(item).get("id")] if key == "audio" else item if isinstance(item, list) else [item]
                yield from (id for id in ids if isinstance(id, str))
            if key not in _INERT and not key.endswith(_SCHEMAS):
                yield from _resources(item, among)


def _openai_counts(usage: Row, given: str, made: str) -> Row:
    cache = usage.get(f"{given}_tokens_details")
    return {
        "input_tokens": _count(usage, f"{given}_tokens"),
        "output_tokens": _count(usage, f"{made}_tokens"),
        "cache_read_tokens": _count(cache, "cached_tokens"),
        "cache_write_tokens": _count(cache, "cache_write_tokens"),
        "reasoning_tokens": _count(usage.get(f"{made}_tokens_details"), "reasoning_tokens"),
    }


def _error(holder: Row) -> Row | None:
    return (_object(error) or {"message": error}) if (error := holder.get("error")) else None


def _count(holder: object, name: str) -> int | None:
    count = _object(holder).get(name)
    return count if type(count) is int and 0 <= count < 2**31 else None


def _object(value: object) -> Row:
    return value if isinstance(value, dict) else {}


def _items(value: object) -> list[Row]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
