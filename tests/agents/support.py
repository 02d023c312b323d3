"""SCRIPTED models behind a real OpenAI-compatible endpoint on loopback. No model here is a real one."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from runlane.ledger.connections.database import Lasting
from runlane.platform.app import served_by
from runlane.relay.transport import PostgresTransport
from runlane.workers.worker import Worker
from tests.agents.tools import READ_ONLY
from tests.support.loopback import Loopback

TOKENS_PER_CALL = 30
DEAR = 10_000
"""For `tokens_per_call` under a budget, which must first have room for the whole of a prompt."""
TOO_LONG = "context_length_exceeded"


def call(tool, id="call_0", **arguments):
    """Every call has the same id unless told otherwise, as with some real servers."""
    return {"id": id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}


def finding(supported=True, **changes):
    """A check's reply that reads the receipts rightly, but for `changes`."""

    def reply(request):
        content = request["messages"][-1]["content"]
        receipts = json.loads(content if isinstance(content, str) else content[0]["text"])["receipts"]
        failures = sum(it.get("recovered_by", "") is None for it in receipts)
        found = {"supported": supported, "receipts": [it["id"] for it in receipts], "unrecovered_failures": failures}
        return json.dumps(found | {"problem": "" if supported else "Nothing was refunded."} | changes)

    return reply


def cut_off(text=None, *calls, why="length"):
    return {"choices": [{"message": {"content": text, "tool_calls": calls or None}, "finish_reason": why}]}


def endless(request):
    """A reply that goes on for as long as it may."""
    limit = request.get("max_tokens") or request.get("max_completion_tokens") or 100_000
    [choice] = cut_off("And so")["choices"]
    choices = [choice | {"index": 0, "message": choice["message"] | {"role": "assistant"}}]
    head = {"id": "scripted", "object": "chat.completion", "created": 1, "model": request["model"]}
    return head | {"choices": choices, "usage": _usage(len(text_of(request)) // 4, limit)}


def _usage(given, made):
    return {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}


def results_in(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def text_of(request, *roles):
    return "\n".join(str(it["content"] or "") for it in request["messages"] if not roles or it["role"] in roles)


def tools_in(request):
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in request.get("tools", ())}


class Streamed:
    """A reply in pieces. A piece that is a function is called, and may wait. Any other reply comes whole."""

    def __init__(self, *pieces, calls=(), ends=True):
        self._pieces, self._calls, self._ends = pieces, calls, ends

    def __iter__(self):
        for piece in self._pieces:
            if callable(piece):
                piece()
            else:
                yield self._chunk({"content": piece})
        for index, it in enumerate(self._calls):
            yield self._chunk({"tool_calls": [it | {"index": index}]})
        if self._ends:
            yield self._chunk({}, "stop", usage=_usage(20, 10)) + b"data: [DONE]\n\n"

    def _chunk(self, delta, finish=None, **more):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        head = {"id": "scripted", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        return f"data: {json.dumps(head | more | {'choices': choices})}\n\n".encode()


class ScriptedModels(Loopback):
    """A reply is a text, a call, a list of calls, an HTTP status, a whole body, or a function that gives one.

    `script` has the replies to agents, in order, and `findings` those to checks, which otherwise pass. Summaries
    are only numbered.
    """

    def __init__(self):
        self.reset()
        super().__init__()
        self.url += "/v1"

    def reset(self):
        self.script, self.findings, self.requests, self.checks, self.summaries = [], [], [], [], []
        self.tokens_per_call = TOKENS_PER_CALL

    def respond(self, request, body):
        status, reply = self._reply(body | {"key": request.headers["authorization"]})
        if isinstance(reply, Streamed):
            return status, {"Content-Type": "text/event-stream"}, reply
        return status, {}, [json.dumps(reply).encode()]

    def _reply(self, request):
        if text_of(request, "system").startswith("You check an agent's answer"):
            self.checks.append(request)
            reply = self.findings.pop(0) if self.findings else finding()
        elif text_of(request, "system").startswith("You summarise"):
            self.summaries.append(request)
            reply = f"Summary {len(self.summaries)}."
        else:
            self.requests.append(request)
            reply = self.script.pop(0) if self.script else 400
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, int):
            return reply, {"error": {"message": "as scripted"}}
        if reply == TOO_LONG:
            return 400, {"error": {"message": "This model's maximum context length is 1 token.", "code": reply}}
        if isinstance(reply, Streamed) or (isinstance(reply, dict) and "choices" in reply):
            return 200, reply
        calls = [reply] if isinstance(reply, dict) else reply
        message = {"content": reply} if isinstance(reply, str) else {"content": None, "tool_calls": calls}
        return 200, {
            "id": "scripted",
            "object": "chat.completion",
            "created": 1,
            "model": request["model"],
            "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}],
            "usage": _usage(self.tokens_per_call - 10, 10),
        }


class Bench:
    """Declares the agent `support` on a route of two scripted models, and runs it on a worker in this process."""

    def __init__(self, app, url, client, models, folder):
        self.app, self.url, self.client, self.models = app, url, client, models
        self.locate, self._path = Lasting(url), folder / "runlane.json"

    def apply(self, *, prune=False, **sections):
        self._path.write_text(json.dumps(sections))
        return self.client.apply(self._path, prune=prune)

    def declare(self, *tools, name="support", model=None, **agent):
        scripted = {"url": self.models.url, "price": {"input": 1, "output": 2}} | (model or {})
        agent.setdefault("read_only", [tool for tool in tools if tool in READ_ONLY])
        tools = [tool if ":" in tool else f"tests.agents.tools:{tool}" for tool in tools]
        return self.apply(
            models={"first": scripted, "second": scripted},
            routes={"chat": {"strategy": "fixed", "models": ["first", "second"]}},
            agents={name: {"route": "chat", "instructions": "Help the customer.", "tools": tools} | agent},
        )

    def switch_on(self, point, *rules, **policy):
        policy = {"provider": "rules", "mode": "enforce", "on_error": "open"} | policy
        self.apply(decisions={"providers": {"rules": {"kind": "rules", "rules": rules}}, "points": {point: policy}})

    def drain(self):
        async def work():
            worker = Worker(served_by(self.app), self.locate, PostgresTransport(self.locate), lease=600)
            await worker.run(until_idle=True)

        with ThreadPoolExecutor(1) as elsewhere:
            elsewhere.submit(asyncio.run, work()).result()

    def ask(self, *script, prompt="Refund order 7.", name="support", user=None, **options):
        self.models.script += script
        return self.finish(self.client.enqueue(name, {"prompt": prompt, "user": user}, **options))

    def finish(self, task):
        self.drain()
        return self.client.get(task.id)

    def retry(self, task, *script):
        self.models.script += script
        self.client.retry(task.id)
        return self.finish(task)

    def answer(self, task, *, approved=True, note=None):
        """Answers every pending approval, and lets the task go on."""
        for approval in self.client.approvals():
            (self.client.approve if approved else self.client.reject)(approval.id, by="approver-1", note=note)
        return self.finish(task)

    def events(self, task, kind):
        return [event for event in self.client.events(task.id) if event["type"] == kind]


def stored_bytes(sql, task):
    """Of the task's steps, events, history and receipts, as text and so before any compression."""
    size = "SELECT sum(octet_length(row::text)) FROM runlane.{} AS row WHERE task_id = %s"
    return sum(sql(size.format(table), task.id)[0][0] for table in ("step", "receipt"))


def complete(answer):
    return {"answer": answer, "complete": True}
