"""Stands on loopback for every server that an example names. No model here is a real one."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from tests.agents.support import ScriptedModels

_ORIGIN = re.compile(r"https?://[\w.:-]+")
_CHAT_MODEL = re.compile(r"https?://[\w.:-]+/v1\b")


class Outside:
    """`models` answers for an address that ends in /v1. For any other, `reply(body)` does, and `requests` has it."""

    def __init__(self):
        self.models, self.requests, self.reply = ScriptedModels(), [], lambda body: {}
        outside = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                headers = {name.lower(): value for name, value in self.headers.items()}
                outside.requests.append(SimpleNamespace(path=self.path, headers=headers, body=body))
                reply = json.dumps(outside.reply(json.loads(body))) if "json" in headers["content-type"] else ""
                self.send_response(200)
                self.send_header("Content-Type", headers["content-type"])
                self.end_headers()
                self.wfile.write(reply.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def pointed(self, text):
        """The example, with each of its addresses replaced by one of these two servers."""

        def replacement(origin):
            return self.models.url.removesuffix("/v1") if _CHAT_MODEL.match(text, origin.start()) else self.url

        return _ORIGIN.sub(replacement, text)

    def close(self):
        self.models.close()
        self._server.shutdown()
        self._server.server_close()


def favouring(share):
    """A decision model that gives this probability to true, or to a question's first answer."""

    def answer(question):
        if question["type"] == "noul":
            return {"type": "noul", "noul": share}
        first, *others = question["criteria"] if question["type"] == "choice" else range(len(question["criteria"]))
        shares = {first: share} | dict.fromkeys(others, (1 - share) / len(others))
        return {"type": question["type"], "probabilities": shares}

    return lambda body: {"model": body.get("model"), "answers": {n: answer(q) for n, q in body["questions"].items()}}
