"""The suite that every transport passes, with this folder's `rig`."""

import pytest

from tests.relay.transports.test_delivery import *  # noqa: F403
from tests.relay.transports.test_replay import *  # noqa: F403
from tests.relay.transports.test_result_before_offset import *  # noqa: F403

pytestmark = pytest.mark.rocketmq
