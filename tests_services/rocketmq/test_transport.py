"""The suite that every transport passes, with this folder's `rig`."""

from tests.transport.test_delivery import *  # noqa: F403
from tests.transport.test_replay import *  # noqa: F403
from tests.transport.test_result_before_offset import *  # noqa: F403
