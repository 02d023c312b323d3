"""Whether the extra `agents` is installed, found out without importing it."""

from importlib.util import find_spec

from runlane.schemas.errors import Unavailable

MISSING = "Agents need an extra, so run `pip install 'runlane[agents]'` where the worker runs."


def is_installed() -> bool:
    return find_spec("pydantic_ai") is not None


def require() -> None:
    if not is_installed():
        raise Unavailable(MISSING)
