"""A notice as the body of a Slack incoming webhook. Users' text cannot mention anyone, hide a link or add a line."""

import json
from collections.abc import Mapping
from typing import Any

from runlane.schemas import shell
from runlane.schemas.notify import Event

_LONGEST_VALUE = 1000
# Slack needs the first three escaped. Compatible services also act on a bare @channel or a Markdown link, which a
# zero-width space breaks.
_INERT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b", "]": "]\u200b"})


def message(event: Mapping[str, Any]) -> dict[str, object]:
    text = "\n".join(_lines(event["type"], event["data"])).translate(_INERT)
    return {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}


def _lines(kind: str, data: Mapping[str, Any]) -> list[str]:
    def quoted(key: str) -> str:
        text = shell.visible(json.dumps(data[key], ensure_ascii=False))
        return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}... (cut short)"

    of_tenant = f"of tenant {quoted('tenant')}"
    if kind in (Event.APPROVAL_REQUESTED, Event.APPROVAL_UNANSWERED):
        news = "is requested" if kind == Event.APPROVAL_REQUESTED else f"is unanswered since {data['requested_at']}"
        return [
            f"Approval {quoted('name')} for task {quoted('task')} {of_tenant} {news}.",
            f"Details: {'too large to send' if data['details_omitted'] else quoted('details')}",
            *([f"Approvers: {quoted('approvers')}"] if data["approvers"] else []),
            shell.command("approvals approve", data["approval_id"]),
        ]
    if kind == Event.SLOT_MISSED:
        slots = f"its slot at {data['first']}"
        if data["count"] > 1:
            slots = f"{data['count']:,} slots from {data['first']} to {data['last']}"
        return [
            f"Schedule {quoted('schedule')} {of_tenant} missed {slots} ({', '.join(data['reasons'])}).",
            shell.command("schedules history", data["schedule"]),
        ]
    if kind == Event.SESSION_PAUSED:
        return [
            f"Session {quoted('session')} {of_tenant} is paused: {data['reason']}.",
            shell.command("sessions resume", data["session"], tenant=data["tenant"]),
        ]
    news = "needs review" if kind == Event.NEEDS_REVIEW else f"ended as {data['state']}"
    return [
        f"Task {quoted('task')} {of_tenant} {news}.",
        *([f"Error: {quoted('error')}"] if data["error"] else []),
        shell.command("why", data["task_id"]),
    ]
