from tests.workers.payload_promises import *  # noqa: F403
