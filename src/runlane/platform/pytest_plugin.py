"""The `runlane_sandbox` fixture. pytest finds it through the package's entry point."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from runlane.testing import Sandbox


@pytest.fixture
def runlane_sandbox() -> Iterator[Callable[..., "Sandbox"]]:
    """Call it as you would `runlane.testing.Sandbox`. The sandbox is closed after the test."""
    from runlane.testing import Sandbox  # only suites that use it pay for Alembic's import

    with ExitStack() as sandboxes:
        yield lambda app, **options: sandboxes.enter_context(Sandbox(app, **options))
