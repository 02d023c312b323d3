"""`runlane chat`, and the printing of a task's stream and of a transcript."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from runlane.cli.command import command
from runlane.cli.options import parsed_json
from runlane.cli.output import literal, say
from runlane.platform.client import Client
from runlane.schemas import shell
from runlane.schemas.chats import ChatTurn, Reply, answer_in
from runlane.schemas.errors import Conflict
from runlane.schemas.ids import new_id
from runlane.schemas.records import Task

User = Annotated[str | None, typer.Option(help="Whose conversation it is. Each user of a session has their own.")]


@command()
def chat(
    client: Client,
    agent: str,
    prompt: Annotated[str | None, typer.Argument(help="Without it, each line of the input is a turn.")] = None,
    session: Annotated[
        str | None, typer.Option(help="The conversation to go on with.", show_default="a new one")
    ] = None,
    user: User = None,
    context: Annotated[str | None, typer.Option(help="Facts for the agent, as a JSON object.")] = None,
    tenant: str = "default",
) -> None:
    facts, session = parsed_json(context, "--context"), session or f"chat-{new_id()[-12:]}"
    for number, said in enumerate(_typed() if prompt is None else [prompt]):
        task = client.chat(agent, said, session=session, user=user, context=facts, tenant=tenant)
        if number == 0:
            _note(f"session {session}")
        for reason in client.why(task.id).reasons:
            if reason.cause in ("no_worker", "no_handler", "paused", "behind"):
                _note(reason.text)
        task = print_stream(client, task.id, user)
        if task.state != "succeeded":
            failure = f"Task {task.id} ended as {task.state}: {task.error}"
            if prompt is not None or not sys.stdin.isatty():
                raise Conflict(failure)
            _note(failure)


def _typed() -> Iterator[str]:
    while True:
        if not (line := _read("> ")):
            return
        if line := line.lstrip("\ufeff").strip():
            yield line


def _read(prompt: str) -> str:
    """`input` would put its prompt among the answers, when those go to a file."""
    if sys.stdin.isatty():
        print(prompt, end="", flush=True, file=sys.stderr)
    return sys.stdin.readline()


def print_stream(client: Client, task_id: str, user: str | None = None) -> Task:
    """Text goes to the standard output as it comes. Drafts and all else go to the standard error."""
    reply, line, shown = Reply(), None, set()
    for item in client.stream(task_id):
        text = item.value if item.kind == "draft" else reply.take(item)
        if line and line != (item.kind, item.part):
            _show("\n", line[0])
        if text:
            _show("[draft] " * (item.kind == "draft" and item.part not in shown) + text, item.kind)
            shown.add(item.part)
        line = (item.kind, item.part) if text else None
        if (item.kind == "drop" and item.part in shown) or (item.kind == "reset" and shown):
            _note("The text above is withdrawn.")
            shown -= {item.part} if item.kind == "drop" else shown
        elif item.kind == "event" and not item.is_repeat:
            _note(json.dumps(item.value, ensure_ascii=False))
        elif item.kind == "approval" and item.value["status"] == "pending":
            _ask(client, item.value["id"], user)
    if line:
        _show("\n", "text")
    task: Task = item.value
    return task


def _ask(client: Client, approval_id: str, user: str | None) -> None:
    if (approval := client.approval(approval_id)).status != "pending":
        return
    details = shell.visible(json.dumps(approval.details, ensure_ascii=False))
    _note(f"{shell.visible(approval.name)} needs approval: {details}")
    while user and user in (approval.approvers or ()) and sys.stdin.isatty() and (line := _read("Approve? [y/n] ")):
        if (answer := line.strip().lower()) in ("y", "yes", "n", "no"):
            try:
                (client.approve if answer[0] == "y" else client.reject)(approval.id, by=user)
            except Conflict as ended:  # while the question stood
                _note(str(ended))
            return
    _note(shell.command("approvals approve", approval.id))


def _show(text: str, kind: str) -> None:
    safe = "\t".join(literal(piece, lines=True) for piece in text.split("\t"))
    print(safe, end="", flush=True, file=sys.stderr if kind == "draft" else sys.stdout)


def _note(text: str) -> None:
    typer.secho(f"[{literal(text)}]", dim=True, err=True)


def print_transcript(turns: list[ChatTurn]) -> None:
    for turn in turns:
        _show(f"{turn.user or 'user'}: {turn.prompt}\n", "text")
        told = answer_in(turn.result) if turn.state == "succeeded" else f"[{turn.state}] {turn.error or ''}"
        _show(f"{turn.name}: {told}\n", "text")
    if not turns:
        say("The session has no chat turns.")
