import pytest

from tests.workers.payload_promises import *  # noqa: F403

pytestmark = pytest.mark.s3
