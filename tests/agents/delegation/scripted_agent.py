"""A scripted coding agent, with no model: the first line of its prompt lists what to do, as JSON.

It speaks the protocol by hand, since importing the SDK takes seconds. Each line that it receives goes to `heard.jsonl`.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

NAME, FLAWS = sys.argv[1], sys.argv[2:]
EVERY_OPTION = ["allow_always", "allow_once", "reject_always", "reject_once"]
STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(300)"


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    if not (line := sys.stdin.readline()):
        time.sleep(300)  # a closed input must not be what ends it
    with open("heard.jsonl", "a") as heard:
        heard.write(line)
    return json.loads(line)


def update(what, **fields):
    send(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": what, **fields}})


class Turn:
    def __init__(self):
        self.ending = {"stopReason": "end_turn"}

    def say(self, text):
        update("agent_message_chunk", content={"type": "text", "text": text})

    def call(self, id, status="completed"):
        update("tool_call", toolCallId=id, title=f"Run {id}", kind="execute", rawInput={"command": id})
        if status:
            update("tool_call_update", toolCallId=id, status=status)

    def request(self, id, kinds=EVERY_OPTION, fields=None):
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
        params = {"sessionId": "s", "toolCall": {"toolCallId": id, **(fields or {})}, "options": options}
        send(id=id, method="session/request_permission", params=params)

    def hear(self):
        while "id" not in (reply := receive()):
            self.ending["stopReason"] = "cancelled"
        outcome = reply["result"]["outcome"]
        self.say(f"{reply['id']}:{outcome.get('optionId', outcome['outcome'])} ")

    def ask(self, id, *details):
        self.call(id, None)
        self.request(id, *details)
        self.hear()

    def take_back(self, id):
        send(method="$/cancel_request", params={"requestId": id})
        receive()

    def use(self, method, params):
        send(id="use", method=method, params={"sessionId": "s", **params})
        self.say(str(receive()["error"]["code"]))

    def cost(self, amount, currency="USD"):
        update("usage_update", used=1, size=2, cost={"amount": amount, "currency": currency})

    def tokens(self, count):
        self.ending["usage"] = {"totalTokens": count, "inputTokens": count, "outputTokens": 0}

    def stop(self, reason):
        self.ending["stopReason"] = reason

    def until_cancelled(self):
        assert receive()["method"] == "session/cancel"
        self.stop("cancelled")

    def until_file(self, name):
        while not Path(name).exists():
            time.sleep(0.02)

    def start_child(self):
        child = subprocess.Popen([sys.executable, "-S", "-c", STUBBORN], stdout=subprocess.PIPE)
        child.stdout.readline()
        Path("pids.part").write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
        Path("pids.part").rename("pids")

    def ignore_sigterm(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def complain(self, text, times=1):
        print(text.format_map(os.environ) * times, file=sys.stderr, flush=True)

    def die(self):
        os._exit(3)

    def show_environment(self):
        self.say(json.dumps(dict(os.environ)))

    def show_name(self):
        self.say(NAME)


def answer(method, params):
    if method == "initialize":
        if "dies" in FLAWS:
            sys.exit("No such flag.")
        return {"result": {"protocolVersion": 99 if "future" in FLAWS else 1}}
    if method == "session/new":
        refusal = {"error": {"code": -32000, "message": "Authentication required"}}
        return refusal if "signed-out" in FLAWS else {"result": {"sessionId": "s"}}
    if method == "session/set_config_option":
        held = "small" if "obstinate" in FLAWS else params["value"]
        option = {"id": params["configId"], "name": "It", "type": "select", "currentValue": held, "options": []}
        return {"result": {"configOptions": [option]}}
    turn = Turn()
    for action, *arguments in json.loads(params["prompt"][0]["text"].partition("\n")[0]):
        getattr(turn, action)(*arguments)
    return {"result": turn.ending}


while True:
    message = receive()
    if "id" in message and "method" in message:
        send(id=message["id"], **answer(message["method"], message["params"]))
