"""S3 servers that differ from SeaweedFS, as stand-ins on loopback."""

import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from runlane.relay.objects import ObjectStore
from runlane.schemas.errors import Unavailable

pytestmark = pytest.mark.s3


class WithoutConditionalPuts(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(501 if "If-None-Match" in self.headers else 200)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", "0")
        self.end_headers()


@contextmanager
def behind_a_private_ca(folder):
    def certify(name, *options):
        new_key = ["-newkey", "rsa:2048", "-nodes", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        command = ["openssl", "req", "-x509", *new_key, "-subj", f"/CN={name}", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    certify("ca")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certify("server", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.pem", folder / "server.key")
    with HTTPServer(("127.0.0.1", 0), WithoutConditionalPuts) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_private_ca_is_trusted_and_a_put_has_no_condition(store_url, tmp_path, monkeypatch):
    with behind_a_private_ca(tmp_path) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        with pytest.raises(Unavailable, match="AWS_CA_BUNDLE"):
            ObjectStore(store_url).put("task", b"value")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        assert ObjectStore(store_url).put("task", b"value").startswith("task/")


@pytest.mark.parametrize(("kind", "state"), [("step", "failed"), ("effect", "needs_review")])
def test_a_refusal_is_named_and_the_call_is_not_made_again(app, box, store_url, monkeypatch, kind, state):
    monkeypatch.setenv("RUNLANE_PAYLOAD_STORE", store_url)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    calls = []

    @app.task
    async def job(ctx):
        await getattr(ctx, kind)("make", lambda: calls.append(1) or "x" * 300_000)

    task = box.run(job)
    assert (task.state, len(calls)) == (state, 1)
    assert "refused this process" in task.error
