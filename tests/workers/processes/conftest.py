from tests.workers.processes.bank import bank  # noqa: F401
from tests.workers.processes.crew import crew, diary  # noqa: F401
from tests.workers.processes.wire import wire  # noqa: F401
