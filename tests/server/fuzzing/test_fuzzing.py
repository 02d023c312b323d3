"""Schemathesis calls every operation of /openapi.json, with made-up ids and with real ones."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server import world
from tests.server.support import http, ok, running

pytestmark = pytest.mark.fuzzing

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"
EXAMPLES = os.environ.get("RUNLANE_TEST_EXAMPLES", "15")
SEED = os.environ.get("RUNLANE_TEST_SEED", "1")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("real_ids", "phases"), [(False, "fuzzing"), (True, "examples,coverage,fuzzing")])
def test_no_request_gets_a_500_or_an_answer_that_is_not_as_described(url, client, lane, tmp_path, real_ids, phases):
    world.declare(client, tmp_path)
    values = world.populate(client, lane, "acme", "acme")
    token = client.create_token("fuzzer", tenant="acme", role="admin").token
    fixed = {"query.wait": 0} | {f"path.{name}": value for name, value in values.items() if real_ids and "_id" in name}
    settings = ["[parameters]", *(f'"{name}" = {json.dumps(value)}' for name, value in fixed.items())]
    (tmp_path / "schemathesis.toml").write_text("\n".join(settings))

    with running(url) as server, http(server.url) as caller:
        operations = sum(map(len, ok(caller.get("/openapi.json"))["paths"].values()))
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {token}", "--checks", CHECKS, "--phases", phases]
        command += ["--seed", SEED, "--max-examples", EXAMPLES, "--request-timeout", "120"]
        command += ["--suppress-health-check", "all", "--max-redirects", "0", "--no-shrink"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert f"Tested: {operations}\n" in done.stdout
