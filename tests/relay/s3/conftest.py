"""A private SeaweedFS on loopback, as the S3 server."""

import json
import os
import shutil
import uuid
from types import SimpleNamespace

import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from infra.rocketmq.processes import Process, free_ports

BUCKET, ACCESS_KEY, SECRET_KEY = "payloads", "tester", "tester-secret"


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    weed = shutil.which(os.environ.get("RUNLANE_TEST_WEED") or "weed")
    if weed is None:
        pytest.fail("These tests need SeaweedFS. Put `weed` on PATH, or its path in RUNLANE_TEST_WEED.", pytrace=False)
    home = tmp_path_factory.mktemp("seaweed")
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "tester", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    ports = dict(zip([f"{p}.port{kind}" for p in parts for kind in ("", ".grpc")], free_ports(8), strict=True))
    flags = ports | {
        "dir": home,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 512,
        "volume.max": 20,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    server, endpoint = Process("weed", home), f"http://127.0.0.1:{ports['s3.port']}"
    bucket = S3Store(
        BUCKET,
        endpoint=endpoint,
        access_key_id=ACCESS_KEY,
        secret_access_key=SECRET_KEY,
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )

    def takes_writes():
        try:
            return bucket.put("ready", b"ready")  # which also makes the bucket
        except (BaseError, OSError):
            return False

    server.launch([os.path.abspath(weed), "server", *(f"-{k}={v}" for k, v in flags.items())], {"HOME": str(home)})
    try:
        server.wait_until(takes_writes, 60)
        server.require_loopback()
        yield SimpleNamespace(endpoint=endpoint, bucket=bucket, name=BUCKET)
    finally:
        server.end()
        shutil.rmtree(home)


@pytest.fixture(scope="session", autouse=True)
def no_outside_settings():
    """Whoever runs these tests may have an AWS account or an HTTP proxy, and neither may be used."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        yield


@pytest.fixture(autouse=True)
def aws_settings(seaweed, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", seaweed.endpoint)
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)


@pytest.fixture
def prefix():
    return f"tests/{uuid.uuid4().hex}"


@pytest.fixture
def store_url(prefix):
    return f"s3://{BUCKET}/{prefix}"
