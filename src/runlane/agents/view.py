"""Fits a conversation to a model's window, by leaving out whole exchanges. No message is ever cut or changed."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    RetryFeedbackPart,
    RetryPromptPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters

from runlane.routing.conversation import TOKENS_PER_ATTACHMENT, tokens_in

NOTICE = "Some earlier exchanges are left out of this conversation for room. Do not assume that they did not happen."

_TOKENS_PER_PART = 8
_EXCHANGED = (UserPromptPart, BaseToolReturnPart, RetryPromptPart, RetryFeedbackPart)


@dataclass(frozen=True, eq=False)
class Exchange:
    """Messages that stay or go together: tool calls and their results, or an earlier turn's prompt and answer."""

    places: Sequence[int]
    tokens: int
    turn: "Exchange | None" = None
    """For a round of an earlier turn, that turn's prompt and answer."""


class View:
    def __init__(self, messages: Sequence[ModelMessage], parameters: ModelRequestParameters, objective: str) -> None:
        self.messages = messages
        self._parameters = parameters
        openings = [place for place, message in enumerate(messages) if _opens_a_turn(message)]
        start = next((p for p in reversed(openings) if _says(messages[p], objective)), openings[-1] if openings else 0)
        rounds = self._rounds(start + 1, len(messages))
        self._essential = [self._exchange([start]), *rounds[-1:]]
        self.rounds = rounds[-2::-1]
        """This turn's older rounds, newest first."""
        self._turns: list[Exchange] = []
        self._past_rounds: list[Exchange] = []
        for first, end in reversed(list(pairwise(sorted({0, start, *(p for p in openings if p < start)})))):
            *inner, last = self._rounds(first + 1, end) or [self._exchange([])]
            self._turns.append(self._exchange([first, *last.places]))
            self._past_rounds += (replace(it, turn=self._turns[-1]) for it in reversed(inner))
        fixed = _overhead(parameters) + sum(_tokens(part) for message in messages for part in _standing(message))
        self.least = fixed + sum(exchange.tokens for exchange in self._essential)
        """The tokens of instructions, tool schemas, the objective and the latest exchange."""
        self.whole = self.least + sum(it.tokens for it in (*self.rounds, *self._turns, *self._past_rounds))

    def kept(self, tokens: int, favourites: Sequence[Exchange] = ()) -> set[Exchange]:
        """After `favourites` come this turn's rounds, earlier prompts and answers, and their rounds, newest first."""
        room, kept = tokens - self.least, set[Exchange]()
        # A tier ends at the first exchange that does not fit. One huge turn must not hide all those before it.
        for tier in (*([it] for it in favourites), self.rounds, *([it] for it in self._turns), self._past_rounds):
            for exchange in (it for it in tier if it not in kept and (it.turn is None or it.turn in kept)):
                if exchange.tokens > room:
                    break
                kept.add(exchange)
                room -= exchange.tokens
        return kept

    def showing(self, kept: Iterable[Exchange]) -> tuple[list[ModelMessage], ModelRequestParameters]:
        places = {place for exchange in (*self._essential, *kept) for place in exchange.places}
        shown = [message for place, message in enumerate(self.messages) if place in places]
        if len(shown) == len(self.messages):
            return shown, self._parameters
        left_out = (message for place, message in enumerate(self.messages) if place not in places)
        standing = [part for message in left_out for part in _standing(message)]
        if standing and isinstance(shown[0], ModelRequest):
            shown[0] = replace(shown[0], parts=[*standing, *shown[0].parts])
        instructions = [*(self._parameters.instruction_parts or ()), InstructionPart(NOTICE, dynamic=True)]
        return shown, replace(self._parameters, instruction_parts=instructions)

    def _rounds(self, first: int, end: int) -> list[Exchange]:
        """Each is a response, with the requests that follow it."""
        starts = [p for p in range(first, end) if p == first or isinstance(self.messages[p], ModelResponse)]
        return [self._exchange(range(*bounds)) for bounds in pairwise([*starts, end])]

    def _exchange(self, places: Sequence[int]) -> Exchange:
        messages = [self.messages[place] for place in places]
        parts = (part for it in messages for part in it.parts if it.kind == "response" or isinstance(part, _EXCHANGED))
        return Exchange(places, sum(map(_tokens, parts)))


def _opens_a_turn(message: ModelMessage) -> bool:
    exchanged = [part for part in message.parts if isinstance(part, _EXCHANGED)]
    return message.kind == "request" and bool(exchanged) and all(isinstance(it, UserPromptPart) for it in exchanged)


def _says(message: ModelMessage, text: str) -> bool:
    return any(isinstance(part, UserPromptPart) and part.content == text for part in message.parts)


def _standing(message: ModelMessage) -> list[ModelRequestPart]:
    """System prompts and the like, which stay when their message goes."""
    return [part for part in message.parts if not isinstance(part, _EXCHANGED)] if message.kind == "request" else []


def _overhead(parameters: ModelRequestParameters) -> int:
    tools = [*parameters.function_tools, *parameters.output_tools]
    schemas: list[object] = [[tool.name, tool.description, tool.parameters_json_schema] for tool in tools]
    if parameters.output_object:
        schemas.append(parameters.output_object.json_schema)
    texts = [NOTICE, *(part.content for part in parameters.instruction_parts or ())]
    texts += (json.dumps(schema, ensure_ascii=False) for schema in schemas)
    return sum(tokens_in(text) + _TOKENS_PER_PART for text in texts)


def _tokens(part: object) -> int:
    if isinstance(part, BaseToolCallPart):
        pieces: Sequence[object] = [part.tool_name, part.tool_call_id, part.args_as_json_str()]
    elif isinstance(part, BaseToolReturnPart):
        pieces = [part.tool_call_id, part.model_response_str(), *part.files]
    else:
        content = getattr(part, "content", "")
        pieces = content if isinstance(content, (list, tuple)) else [content]
    sizes = (TOKENS_PER_ATTACHMENT if hasattr(piece, "media_type") else tokens_in(str(piece)) for piece in pieces)
    return _TOKENS_PER_PART + sum(sizes)
