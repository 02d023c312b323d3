"""The protocol's client side: it hears what the agent reports, charges for it, and takes its requests to a person.

It offers no files, terminals or tools, so the agent gets "method not found" for anything else.
"""

import asyncio
from decimal import Decimal
from typing import Any

from acp import schema

from runlane.agents.delegation import charges
from runlane.agents.delegation.permission import Permissions
from runlane.agents.delegation.report import Report, Stop
from runlane.schemas import values
from runlane.schemas.errors import BudgetExceeded, InvalidInput
from runlane.workers.context import Context

_LONGEST_ANSWER = 100_000
_LONGEST_TITLE = 300
_ABSURD_COST = 1e15
_ASKED_FIELDS = {"title", "name", "kind", "locations", "raw_input", "content"}


class ProtocolClient:
    def __init__(self, ctx: Context, permissions: Permissions, subject: dict[str, str]) -> None:
        """`subject` says whose work this is, and leads each approval's details."""
        self.report = Report()
        self.stop: asyncio.Future[Stop] = asyncio.get_running_loop().create_future()
        """Set when the agent may not go on."""
        self._ctx = ctx
        self._permissions = permissions
        self._subject = subject
        self._calls: dict[str, dict[str, Any]] = {}
        self._message_ended = False

    async def session_update(self, session_id: str, update: object, **_: object) -> None:
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            self._hear(update.content.text)
        elif isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            await self._follow(update)
        elif isinstance(update, schema.UsageUpdate) and update.cost and update.cost.currency == "USD":
            before, total = self.report.cost or 0.0, update.cost.amount
            if before <= total < _ABSURD_COST:  # it is cumulative
                self.report.cost = total
                if total > before:
                    await self.charge(cost=Decimal(str(total)) - Decimal(str(before)))

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: object
    ) -> schema.RequestPermissionResponse:
        """An approval covers one call, so "always" is never chosen."""
        offered = {option.kind: option.option_id for option in options}
        call = self._calls.get(tool_call.tool_call_id, {}) | _asked(tool_call)  # a request may give only the id
        status = await self._ask(call) if "allow_once" in offered and not self.stop.done() else "refused"
        if status == "expired":
            self._halt("unanswered", f"nobody answered its request for permission in {self._permissions.seconds:g} s")
        await self._emit("permission", call, status)
        allowed = status == "approved" and not self.stop.done()
        self.report.refused += not allowed
        chosen = None if self.stop.done() else offered.get("allow_once" if allowed else "reject_once")
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen))

    async def charge(self, **amounts: Any) -> None:
        if overdraft := await charges.charge(self._ctx, **amounts):
            self._halt("budget", overdraft)

    async def until_stopped(self, work: asyncio.Future[Any]) -> None:
        """Returns when `work` is done, or earlier if the agent may not go on."""
        await asyncio.wait([work, self.stop], return_when=asyncio.FIRST_COMPLETED)

    async def _count_call(self) -> None:
        try:
            await self._ctx.spend(tool_calls=1)
        except BudgetExceeded as refusal:
            self._halt("budget", str(refusal))

    def _hear(self, text: str) -> None:
        """The answer is the agent's last message. Those before it narrate its tool calls."""
        if text.strip() and self._message_ended:
            self.report.answer, self._message_ended = "", False
        self.report.answer = values.printable(self.report.answer + text, _LONGEST_ANSWER)

    async def _follow(self, update: schema.ToolCallStart | schema.ToolCallProgress) -> None:
        id = update.tool_call_id
        is_new = id not in self._calls
        call = self._calls[id] = self._calls.get(id, {}) | _asked(update)
        if ended := update.status in ("completed", "failed"):
            self._calls[id] = {}  # its input may be a whole file
        self._message_ended |= is_new
        self.report.tool_calls += is_new
        self.report.failed_tool_calls += bool(call) and update.status == "failed"
        if is_new or (ended and call):
            await self._emit("tool_call", call, update.status if ended else "started")
        if is_new:
            await self._count_call()

    async def _ask(self, call: dict[str, Any]) -> str:
        try:
            asking = asyncio.create_task(self._permissions.ask(self._ctx, self._subject | call))
        except InvalidInput:  # nobody can approve what cannot be stored and shown whole
            return "refused"
        try:
            await self.until_stopped(asking)  # an agent cannot end its turn before its requests are answered
            return asking.result() if asking.done() else "withdrawn"
        finally:
            asking.cancel()
            await asyncio.wait([asking])

    async def _emit(self, event: str, call: dict[str, Any], status: object) -> None:
        title = values.printable(call.get("title", ""), _LONGEST_TITLE)
        told = {"event": event, "title": title, "kind": call.get("kind"), "status": status}
        await self._ctx.emit(told, name=f"@{self._ctx.attempt}")  # a second prompt is no replay of the first

    def _halt(self, cause: str, words: str) -> None:
        if not self.stop.done():
            self.stop.set_result(Stop(cause, words))


def _asked(call: schema.ToolCallUpdate | schema.ToolCallStart | schema.ToolCallProgress) -> dict[str, Any]:
    return call.model_dump(include=_ASKED_FIELDS, exclude_none=True)
