import pytest

pytest.register_assert_rewrite("tests.processes.crew", "tests.processes.scenarios")

from tests.agents.conftest import bench, models, scripted_server  # noqa: E402, F401
from tests.processes.bank import bank  # noqa: E402, F401
from tests.processes.crew import crew, diary  # noqa: E402, F401
