"""What holds for every request, and the commands that start a server."""

import re
import signal
import socket

from typer.testing import CliRunner

from runlane.cli import cli
from runlane.ledger import scratch
from runlane.ledger.migrate import migrate
from runlane.server.middleware import SECURITY_HEADERS
from tests.server.support import address, http, ok, refused, running
from tests.support.waiting import PATIENCE, until


def first_reply(server, head, body=b""):
    """Sends a request that never ends."""
    with socket.create_connection(address(server), timeout=PATIENCE) as connection:
        connection.sendall(f"POST /api/v1/tasks HTTP/1.1\r\nHost: localhost\r\n{head}\r\n\r\n".encode() + body)
        return connection.recv(12)


def printed(process, pattern):
    until(lambda: re.search(pattern, process.output) or process.poll() is not None, pattern)
    return re.search(pattern, process.output).groups()


def test_a_body_is_not_read_if_it_is_past_the_limit_or_has_no_token(url, client, monkeypatch):
    monkeypatch.setenv("RUNLANE_MAX_BODY_BYTES", "1024")
    token = client.create_token("billing", role="service").token
    known = f"Authorization: Bearer {token}\r\n"
    with running(url) as server, http(server.url, token) as caller:
        assert first_reply(server, f"{known}Content-Length: 1025") == b"HTTP/1.1 413"
        assert first_reply(server, f"{known}Transfer-Encoding: chunked", b"401\r\n" + b" " * 1025) == b"HTTP/1.1 413"
        assert first_reply(server, "Content-Length: 1024") == b"HTTP/1.1 401"
        as_json = {"Content-Type": "application/json"}
        ok(caller.post("/api/v1/tasks", content='{"name": "job"}'.ljust(1024), headers=as_json), 201)
        assert "1,024 bytes" in refused(caller.post("/api/v1/tasks", content=" " * 1025, headers=as_json), 413)


def test_a_body_of_too_many_values_is_refused_unparsed_and_punctuation_in_text_does_not_count(as_, client):
    service, as_json = as_("service"), {"Content-Type": "application/json"}
    flood = '{"name": "job", "args": {"a": "\\\\", "b": [' + "[]," * 2**20  # cut off, so a parser would give 400
    assert "1,048,576 JSON values" in refused(service.post("/tasks", content=flood, headers=as_json), 413)
    args = {"rows": '"[1,' + "1," * 2**20}
    assert client.get(ok(service.post("/tasks", json={"name": "job", "args": args}), 201)["id"]).args == args


def test_every_answer_has_the_security_headers_and_every_refusal_is_a_problem(as_, served, monkeypatch):
    def broken(*arguments):
        raise ValueError("an internal detail")

    monkeypatch.setattr("runlane.server.api.routes.page", broken)
    viewer = as_("viewer")
    with http(served.url) as anonymous:
        answers = [anonymous.get("/api/v1/nothing"), viewer.get("/nothing"), viewer.delete("/tasks")]
    answers += [viewer.get("/tasks?limit=0"), viewer.get("/sessions")]
    for answer, status in zip(answers, [401, 404, 405, 422, 500], strict=True):
        assert "internal detail" not in refused(answer, status)
    assert answers[2].headers["allow"] == "GET, POST"
    for answer in [*answers, viewer.get("/account")]:
        assert {name: answer.headers.get(name) for name in SECURITY_HEADERS} == SECURITY_HEADERS


def test_the_description_needs_no_token_and_refers_to_no_other_host(served):
    with http(served.url) as anonymous:
        described = anonymous.get("/openapi.json")
        assert [anonymous.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]
    assert "://" not in described.text
    for path, operations in ok(described)["paths"].items():
        for operation in operations.values():
            assert ("security" in operation) == (path not in ("/healthz", "/readyz"))
            assert "422" not in operation["responses"]  # FastAPI's own shape, which is never sent


def test_readiness_follows_the_ledger_and_health_does_not(server):
    with (
        scratch.database(server.start(), migrated=False) as url,
        running(url) as served,
        http(served.url, "x") as caller,
    ):
        ok(caller.get("/healthz"))
        refused(caller.get("/readyz"), 503)
        assert caller.get("/api/v1/tasks").headers["retry-after"] == "1"
        migrate(url)
        ok(caller.get("/readyz"))


def test_serve_takes_a_token_from_the_command_line_and_stops_at_a_signal(fleet):
    serving = fleet.start("serve", "--port", 0)
    token = fleet.json("tokens", "create", "--name", "billing", "--tenant", "acme", "--role", "service")["token"]
    base, port = printed(serving, r"(http://127\.0\.0\.1:(\d+))\. ")
    with http(f"{base}/api/v1", token) as caller:
        task = ok(caller.post("/tasks", json={"name": "job"}), 201)
        assert "Choose another" in fleet.run("serve", "--port", port, status=1).stderr
        with caller.stream("GET", f"/tasks/{task['id']}/events") as stream:
            serving.send_signal(signal.SIGTERM)
            stream.read()
    assert serving.wait() == 0
    assert token not in serving.output
    assert "Traceback" not in serving.output


def test_dev_serves_on_another_port_when_its_own_is_busy(fleet):
    (fleet.directory / "jobs.py").write_text(
        "from runlane import App\napp = App()\n@app.task\nasync def ask(ctx):\n    return (await ctx.approval('go')).by"
    )
    with socket.create_server(("127.0.0.1", 0)) as busy:
        dev = fleet.start("dev", "jobs:app", "--port", busy.getsockname()[1], RUNLANE_LEASE_SECONDS="30")
        (service_token,) = printed(dev, r"Bearer (\w+)'")
    base, token = printed(dev, r"(http://127\.0\.0\.1:\d+)/sign-in\?token=(\w+)")
    with http(f"{base}/api/v1", service_token) as service, http(f"{base}/api/v1", token) as person:
        task = ok(service.post("/tasks", json={"name": "ask"}), 201)
        (approval,) = until(lambda: ok(person.get("/approvals"))["items"])
        ok(person.post(f"/approvals/{approval['id']}/approve"))
        assert ok(service.get(f"/tasks/{task['id']}?wait=50"))["result"] == "dev"


def test_the_commands_manage_tokens_and_accounts(url):
    def run(*words):
        return CliRunner().invoke(cli, words, env={"RUNLANE_DATABASE_URL": url}, catch_exceptions=False).stdout

    token = run("tokens", "create", "--name", "ops", "--role", "viewer", "--expires", "90d").strip()
    assert re.fullmatch(r"rl_[0-9a-f]{64}", token)
    assert "admin" in run("accounts", "set-role", "ops", "admin")
    for verb, status in [("disable", "suspended"), ("enable", "active")]:
        run("accounts", verb, "ops")
        assert status in run("tokens", "list")
    assert "revoked" in run("tokens", "revoke", token)
    assert "ops" in run("accounts", "list")
    run("accounts", "remove", "ops")
    assert run("accounts", "list", "--json").strip() == "[]"
