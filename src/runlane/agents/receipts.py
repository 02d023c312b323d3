"""Tool receipts: what each call came to, written by the runtime and never by a model."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_ai.messages import ToolCallPart

from runlane.schemas.values import printable

Status = Literal["succeeded", "failed", "denied"]

LONGEST_EXCERPT = 4000


def identity_of(call: ToolCallPart) -> str:
    """Of the arguments as the model wrote them, but for spacing."""
    return hashlib.sha256(json.dumps([call.tool_name, call.args_as_json_str()]).encode()).hexdigest()


@dataclass(slots=True)
class ToolReceipt:
    id: str
    tool: str
    call_id: str
    identity: str
    status: Status
    arguments: str
    result: str
    recovered_by: str | None = None

    @property
    def is_unrecovered(self) -> bool:
        return self.status != "succeeded" and self.recovered_by is None

    def facts(self) -> dict[str, Any]:
        return {"receipt": self.id, "tool": self.tool, "status": self.status, "identity": self.identity}

    def as_evidence(self, characters: int) -> dict[str, Any]:
        shown = {"id": self.id, "tool": self.tool, "status": self.status}
        shown |= {"arguments": _excerpt(self.arguments, characters), "result": _excerpt(self.result, characters)}
        return shown if self.status == "succeeded" else shown | {"recovered_by": self.recovered_by}


class ToolReceipts:
    def __init__(self) -> None:
        self.all: list[ToolReceipt] = []
        self._unrecovered: dict[str, list[ToolReceipt]] = {}

    def add_round(self, outcomes: Iterable[tuple[ToolCallPart, Status, str]]) -> list[ToolReceipt]:
        """The calls of one round run side by side, so none of them is later than another."""
        added = [
            ToolReceipt(
                f"r{number}",
                printable(call.tool_name, 200),
                printable(call.tool_call_id, 200),
                identity_of(call),
                status,
                call.args_as_json_str()[: LONGEST_EXCERPT + 1],
                result[: LONGEST_EXCERPT + 1],
            )
            for number, (call, status, result) in enumerate(outcomes, len(self.all) + 1)
        ]
        for success in (receipt for receipt in added if receipt.status == "succeeded"):
            for failure in self._unrecovered.pop(success.identity, ()):
                failure.recovered_by = success.id
        for failure in (receipt for receipt in added if receipt.is_unrecovered):
            self._unrecovered.setdefault(failure.identity, []).append(failure)
        self.all += added
        return added


def _excerpt(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]}[cut]"
