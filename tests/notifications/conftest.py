from tests.platform.operations.conftest import apply, receiver, shop  # noqa: F401
