from contextlib import ExitStack

import pytest

from runlane import App, Retry
from runlane.agents.delegation import coding_task
from tests.agents.delegation.support import scripted, working
from tests.support.reused import reused_url, url  # noqa: F401


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo").mkdir()
    return (tmp_path / "repo").resolve()


@pytest.fixture
def app(url):  # noqa: F811
    return App(url)


@pytest.fixture
def serve(app, repo):
    """Declares the task `code`, and runs a worker until the test ends."""
    with ExitStack() as stack:

        def serve(*agents, concurrency=10, **options):
            handler = coding_task(agents or [scripted()], within=repo.parent, **options)
            app.task(retry=Retry(attempts=2, delay=0))(handler)
            stack.enter_context(working(app, concurrency=concurrency))

        yield serve
