"""Makes a command of a function, which then only asks for something and gives it back.

A parameter of type `Client` or `Database` is opened for the call. One whose type is a dataclass stands for the options
that are its fields. With `show`, the command takes `--json`, and prints what the function returns either way.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import is_dataclass
from inspect import Parameter, Signature, signature
from typing import Any

import typer

from runlane.cli.options import AsJson, Limit, TenantFilter
from runlane.cli.output import literal, print_json
from runlane.cli.registry import CHANGING
from runlane.ledger.applying import applying
from runlane.ledger.audit_log.writing import system_user
from runlane.ledger.connections.address import connection_options, described
from runlane.ledger.connections.database import Database
from runlane.platform.client import Client
from runlane.platform.location import embedded, open_ledger
from runlane.platform.settings import settings

Use = Callable[[Any], object]
Decorator = Callable[[Callable[..., object]], Callable[..., None]]

_OPENERS: list[tuple[type, Callable[[], Any]]] = [
    (Client, lambda: Client(actor=system_user() or "unknown")),
    (Database, open_ledger),
]
_AS_JSON = Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=AsJson)


def command(show: Use | None = None, *, verify: Use | None = None) -> Decorator:
    """`verify` may fail the command once the result is printed."""

    def decorate(function: Callable[..., object]) -> Callable[..., None]:
        taken = signature(function).parameters
        openers = {name: opener for name, it in taken.items() for kind, opener in _OPENERS if it.annotation is kind}
        groups: dict[str, Any] = {name: it.annotation for name, it in taken.items() if is_dataclass(it.annotation)}

        def run(**given: Any) -> None:
            as_json = show and given.pop("as_json", False)
            for name, group in groups.items():
                fields = given.keys() & signature(group).parameters
                given[name] = group(**{field: given.pop(field) for field in fields})
            with ExitStack() as stack:
                opened = {name: stack.enter_context(opener()) for name, opener in openers.items()}
                for it in opened.values() if function.__name__ in CHANGING else ():
                    name_the_ledger(it._database if isinstance(it, Client) else it)
                result = function(**given, **opened)
            if show:
                (print_json if as_json else show)(result)
            if verify:
                verify(result)

        options = [
            option.replace(kind=Parameter.KEYWORD_ONLY)
            for name, it in taken.items()
            if name not in openers
            for option in (signature(groups[name]).parameters.values() if name in groups else [it])
        ]
        options += [_AS_JSON] if show else []
        run.__name__, run.__doc__ = function.__name__, function.__doc__
        run.__annotations__ = {option.name: option.annotation for option in options}
        vars(run)["__signature__"] = Signature(options)
        return run

    return decorate


def ledger_of(database: Database) -> str:
    home = settings().home.absolute()
    is_embedded = database.locate is embedded(home)
    place = f"the embedded database in {home}" if is_embedded else described(connection_options(database.locate()))
    return f"the ledger {name!r}, {place}" if (name := database.run(applying.name())) else place


def name_the_ledger(database: Database) -> None:
    """On standard error, which leaves an id or JSON on standard output to a script."""
    typer.echo(literal(f"In {ledger_of(database)}:"), err=True)


class Commands(typer.Typer):
    """A group, such as `runlane tasks`."""

    def add(self, show: Use | None = None, *, name: str | None = None) -> Decorator:
        return lambda function: self.command(name)(command(show)(function))

    def offer(
        self, name: str, method: Callable[..., object], show: Use, help: str, options: str = "", **hints: object
    ) -> None:
        """A command that only calls a method of `Client`, whose required parameters are its arguments.

        `options` names those of the others that it takes. `hints` replace their types, to give them help.
        """

        def call(client: Client, **given: object) -> object:
            return method(client, **given)

        own, *taken = signature(method).parameters.values()
        chosen = [it for it in taken if it.default is it.empty or it.name in options.split(", ")]
        usual = {"limit": Limit} | {it.name: TenantFilter for it in taken if it.name == "tenant" and it.default is None}
        hinted = [it.replace(annotation=(usual | hints).get(it.name, it.annotation)) for it in chosen]
        call.__name__ = name
        vars(call)["__signature__"] = Signature([own.replace(name="client", annotation=Client), *hinted])
        self.command(name, help=help)(command(show)(call))
