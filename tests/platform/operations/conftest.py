import json

import pytest

from tests.notifications.receiver import SECRET, Receiver
from tests.platform.operations.shop import shop  # noqa: F401


@pytest.fixture
def apply(tmp_path):
    def apply(client, options=None, **sections):
        file = tmp_path / "runlane.json"
        file.write_text(json.dumps(sections))
        return client.apply(file, **options or {})

    return apply


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("HOOK_SECRET", SECRET)
        monkeypatch.setenv("HOOK_URL", receiver.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield receiver
