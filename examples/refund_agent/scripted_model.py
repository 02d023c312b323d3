"""A SCRIPTED stand-in for a language model, as an OpenAI-compatible server on loopback.

It understands nothing: it makes this example's four tool calls in order, and its token counts are made up from lengths.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Completions)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.resumed = threading.Event()
        """The call after the refund is not answered before this, which leaves time to kill the worker."""
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply(self, request: dict) -> dict:
        if not request.get("tools"):  # runlane's check of the answer against the tools' receipts
            receipts = json.loads(request["messages"][-1]["content"])["receipts"]
            finding = {"supported": True, "receipts": [each["id"] for each in receipts], "unrecovered_failures": 0}
            return {"content": json.dumps(finding)}
        results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        if not results:
            return tool_call("list_charges")
        charges = json.loads(results[0])
        orders = [charge["order"] for charge in charges]
        double = next(charge for place, charge in enumerate(charges) if charge["order"] in orders[:place])
        if len(results) == 1:
            return tool_call("refund", charge_id=double["id"])
        if len(results) == 2:
            self.resumed.wait()
            report = {"refunded_charges": [double["id"]], "total_cents": double["cents"]}
            return tool_call("acceptance_publish", slot="report", content=report, expected_generation=0)
        if len(results) == 3:
            return tool_call("acceptance_check", key="report")
        return {"content": f"Order {double['order']} was charged twice. I refunded {double['cents']} cents."}


class Completions(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_POST(self) -> None:
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(sent)
        message = {"role": "assistant", **self.server.reply(request)}
        used = {"prompt_tokens": len(sent) // 4, "completion_tokens": len(json.dumps(message)) // 4}
        ending = "tool_calls" if "tool_calls" in message else "stop"
        completion = {
            "id": "scripted",
            "object": "chat.completion",
            "created": 1,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {**used, "total_tokens": sum(used.values())},
        }
        with suppress(ConnectionError):  # the worker that asked was killed
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(completion).encode())

    def log_message(self, *_: object) -> None:
        pass


def tool_call(name: str, /, **arguments: object) -> dict:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": f"call-{name}", "type": "function", "function": function}]}
