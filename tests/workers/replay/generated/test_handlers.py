"""However often a handler crashes, it does what some plain run would do, or it stops for a review.

Handlers run in batches, since starting a worker costs more than a handler does. So none is shrunk: a failure lists the
shortest first, each in a form that can be pasted into `EXAMPLES`.
"""

import os
from functools import cache

import pytest

from tests.workers.replay.generated import strategies, trial
from tests.workers.replay.generated.examples import EXAMPLES

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("RUNLANE_TEST_SEED", "1"))
COUNT = int(os.environ.get("RUNLANE_TEST_EXAMPLES", "20"))
BATCH = 20

sample = cache(strategies.sample)


def test_known_shapes_do_what_a_plain_run_does():
    trial.check(EXAMPLES.values())


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_generated_handlers_do_what_a_plain_run_does(first):
    trial.check(sample(SEED, COUNT)[first : first + BATCH])
