import pytest

from runlane.embedded import EmbeddedPostgres


@pytest.fixture
def embedded_home(tmp_path):
    yield str(tmp_path / "home")
    EmbeddedPostgres(tmp_path / "home").discard()
