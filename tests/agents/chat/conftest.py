"""A real small model behind llama.cpp's OpenAI-compatible server, on loopback."""

import json
import os
import re
import shutil
import urllib.request

import pytest

from infra.rocketmq.processes import Process, free_ports
from tests.agents.chat import smol


class Llama:
    def __init__(self, port):
        self._root = f"http://127.0.0.1:{port}"
        self.url = f"{self._root}/v1"

    def is_ready(self):
        try:
            return json.loads(self._get("health"))["status"] == "ok"
        except OSError:
            return False

    def generated(self):
        """The server's own count of the tokens that it has written."""
        return int(re.search(r"^llamacpp:tokens_predicted_total (\d+)", self._get("metrics"), re.MULTILINE)[1])

    def _get(self, path):
        with urllib.request.urlopen(f"{self._root}/{path}", timeout=120) as reply:
            return reply.read().decode()


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    program = shutil.which(os.environ.get("RUNLANE_TEST_LLAMA") or "llama-server")
    if program is None:
        advice = "Put `llama-server` on PATH, or its path in RUNLANE_TEST_LLAMA."
        pytest.fail(f"These tests need llama.cpp. {advice}", pytrace=False)
    home = tmp_path_factory.mktemp("llama")
    smol.convert(home / "smol.gguf")
    [port] = free_ports(1)
    options = f"-m smol.gguf --alias smol --host 127.0.0.1 --port {port} -c 4096 -t 1 -np 1 --jinja --metrics"
    options += " --top-k 1"  # so that no test depends on a draw
    server, llama = Process("llama-server", home), Llama(port)
    server.launch([os.path.abspath(program), *options.split()], {"HOME": str(home)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        try:
            server.wait_until(llama.is_ready)
            server.require_loopback()
            yield llama
        finally:
            server.end()
            shutil.rmtree(home)
