"""`runlane worker` and `runlane dev`."""

from typing import Annotated

import typer

from runlane.platform.app import worker_for
from runlane.platform.cli.serving import serve
from runlane.platform.loading import load_app, solo_command
from runlane.workers.worker import DEFAULT_CONCURRENCY

commands = typer.Typer()

AppSpec = Annotated[str, typer.Argument(metavar="APP", help="module:attribute, found from the current directory.")]
Concurrency = Annotated[int, typer.Option(min=1, help="The most runs at once.")]
Queues = Annotated[
    list[str] | None, typer.Option("--queue", help="Repeat it for several.", show_default="default and the app's own")
]
Grace = Annotated[float, typer.Option(min=0, help="Seconds for runs to finish after SIGTERM or Ctrl-C.")]


@commands.command()
def worker(
    app: AppSpec, concurrency: Concurrency = DEFAULT_CONCURRENCY, queues: Queues = None, grace: Grace = 10
) -> None:
    """Run an app's tasks. Start any number of workers."""
    loaded = worker_for(load_app(app), concurrency=concurrency, queues=queues, solo_command=solo_command(app))
    serve(worker=loaded, grace=grace)
