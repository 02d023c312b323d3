"""All that was said in a turn, as it happened. Nothing that compacts the model's view touches this."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from runlane.agents import progress
from runlane.agents.points import Points
from runlane.agents.receipts import Status, ToolReceipts, identity_of
from runlane.agents.scope import Scope
from runlane.agents.tool_guard import ToolGuard


class Transcript:
    def __init__(
        self, scope: Scope, guard: ToolGuard, points: Points, past: Sequence[ModelMessage], prompt: str
    ) -> None:
        self._scope = scope
        self._guard = guard
        self._points = points
        self.messages: list[ModelMessage] = []
        self.receipts = ToolReceipts()
        self.used_tools = False
        self.output_tools: set[str] = set()
        self.outline = [*(line for it in past for line in _outlined(it, prompts=True)), _line("user", prompt)]
        """For the router. A correction is no new user message there, so it stays with the turn's model."""
        self._open: defaultdict[str, deque[ToolCallPart]] = defaultdict(deque)

    async def add(self, message: ModelMessage) -> None:
        if self.messages and self.messages[-1] is message:
            return
        if isinstance(message, ModelResponse):
            self._open.clear()
            for call in message.tool_calls:
                self._open[call.tool_call_id].append(call)
        else:
            await self._note_results(message)
        self.messages.append(message)
        self.outline += _outlined(message, prompts=False)

    def closed_with(self, text: str) -> list[ModelMessage]:
        """The turn, ending in what its user was told, and with no call that lacks a result."""
        *earlier, last = self.messages
        if isinstance(last, ModelResponse) and not last.tool_calls and last.text == text:
            return self.messages
        closing = ModelResponse(parts=[TextPart(text)])
        if isinstance(last, ModelRequest):
            return [*self.messages, closing]
        if not last.tool_calls:
            return [*self.messages, ModelRequest(parts=[UserPromptPart("[That answer was held back.]")]), closing]
        return [*earlier, closing]

    async def _note_results(self, request: ModelRequest) -> None:
        outcomes: list[tuple[ToolCallPart, Status, str]] = []
        for part in request.parts:
            if not (isinstance(part, (ToolReturnPart, RetryPromptPart)) and self._open[part.tool_call_id]):
                continue
            call = self._open[part.tool_call_id].popleft()
            if call.tool_name in self.output_tools:
                continue
            self.used_tools = True
            if call.tool_name in progress.TOOLS:  # a claim, and so no receipt
                continue
            if isinstance(part, ToolReturnPart):
                await self._points.screen(part)
                outcomes.append((call, self._status(call, part), part.model_response_str()))
            else:
                outcomes.append((call, "failed", part.model_response()))
        self._guard.denied.clear()
        for receipt in self.receipts.add_round(outcomes):
            await self._scope.emit(receipt.id, {"type": "tool_result", "call_id": receipt.call_id, **receipt.facts()})

    def _status(self, call: ToolCallPart, part: ToolReturnPart) -> Status:
        if part.outcome == "success":
            return "succeeded"
        is_denied = part.outcome == "denied" or (call.tool_call_id, identity_of(call)) in self._guard.denied
        return "denied" if is_denied else "failed"


def _outlined(message: ModelMessage, *, prompts: bool) -> list[dict[str, Any]]:
    if isinstance(message, ModelResponse):
        return [_line("assistant", message.text or "")]
    lines = []
    for part in message.parts:
        if isinstance(part, ToolReturnPart):
            lines.append({"role": "tool", "name": part.tool_name, "status": part.outcome})
        elif prompts and isinstance(part, UserPromptPart) and isinstance(part.content, str):
            lines.append(_line("user", part.content))
    return lines


def _line(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "content": text}
