"""Finds the App that `module:attribute` names."""

import importlib
import os
import sys

from runlane.platform.app import App
from runlane.schemas.errors import InvalidInput, suggestion
from runlane.telemetry import logs, sdk

NO_APP = "-"
"""In place of APP, for a worker that serves only declared agents."""


def load_app(spec: str) -> App:
    """The module is found from the current directory. An error inside it keeps its traceback."""
    with logs.giving_way():
        app = App() if spec == NO_APP else _imported(spec)
    sdk.configure("runlane-worker")  # only now, since the module may have set a provider of its own
    return app


def _imported(spec: str) -> App:
    path, _, attribute = spec.partition(":")
    name = path.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not all(part and not part.isspace() for part in name.split(".")):
        raise InvalidInput(f"APP must be module:attribute, such as jobs:app, not {spec!r}.")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InvalidInput(f"There is no module {name!r} in {os.getcwd()} or on Python's path.") from None
    attribute = attribute or "app"
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        apps = [found for found, value in vars(module).items() if isinstance(value, App)]
        advice = suggestion(attribute, apps) or (f" It has {', '.join(apps)}." if apps else "")
        raise InvalidInput(f"The module {name!r} has no runlane App named {attribute!r}.{advice}")
    return app
