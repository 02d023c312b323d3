"""`runlane worker`, `runlane scheduler` and `runlane dev`."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from runlane.cli.apply import print_changes
from runlane.cli.options import Port
from runlane.cli.output import literal, say
from runlane.cli.process import run_services
from runlane.cli.registry import SERVED_WITHOUT_APP, imported
from runlane.cli.server import DEFAULT_PORT, for_dev, print_sign_in
from runlane.ledger.connections.database import Database
from runlane.platform.app import App, handlers_of, locator_of, store_schedules, worker_for
from runlane.platform.client import Client
from runlane.platform.isolated_process import isolated_command
from runlane.platform.loading import NO_APP, load_app
from runlane.platform.location import locator, migrate_if_behind
from runlane.platform.transports import relay_service
from runlane.platform.words import timing_of
from runlane.workers.worker import DEFAULT_CONCURRENCY

AppSpec = Annotated[
    str,
    typer.Argument(
        metavar="[APP]", help="module:attribute, found from the current directory.", show_default="declared agents only"
    ),
]
Concurrency = Annotated[int, typer.Option(min=1, help="The most runs at once.")]
Queues = Annotated[
    list[str] | None, typer.Option("--queue", help="Repeat it for several.", show_default="default and the app's own")
]
Grace = Annotated[float, typer.Option(min=0, help="Seconds for runs to finish after SIGTERM or Ctrl-C.")]


def worker(
    app: AppSpec = NO_APP, concurrency: Concurrency = DEFAULT_CONCURRENCY, queues: Queues = None, grace: Grace = 10
) -> None:
    alone = isolated_command(app)
    loaded = _loaded(app)
    working = worker_for(loaded, concurrency=concurrency, queues=queues, isolated_command=alone)
    store_schedules(loaded)
    run_services(worker=working, grace=grace)


def scheduler() -> None:
    from runlane.scheduler.service import Scheduler

    run_services(Scheduler(locator()).run)


def dev(
    app: AppSpec = NO_APP,
    file: Annotated[Path | None, typer.Option("--apply", metavar="FILE", help="Apply this file first.")] = None,
    concurrency: Concurrency = DEFAULT_CONCURRENCY,
    grace: Grace = 10,
    port: Port = DEFAULT_PORT,
    tenant: Annotated[str, typer.Option(help="The tenant that the printed tokens are for.")] = "default",
) -> None:
    from runlane.scheduler.service import Scheduler

    alone = isolated_command(app)
    loaded = _loaded(app)
    locate = locator_of(loaded)
    working = worker_for(loaded, concurrency=concurrency, isolated_command=alone)
    migrate_if_behind(locate())
    with Client(locate()) as client:
        if file is not None:
            print_changes(client.apply(file))
        store_schedules(loaded)
        server = for_dev(locate, port)
        print_sign_in(client, server, tenant)
        with closing(Database(locate)) as database:
            declared = [name for place in SERVED_WITHOUT_APP for name in imported(place).names(database)]
        _print_next_steps(client, [*handlers_of(loaded), *declared])
    relays = [relay] if (relay := relay_service(locate)) else []
    run_services(Scheduler(locate).run, server.run, *relays, worker=working, grace=grace)


def _loaded(app: str) -> App:
    for place in SERVED_WITHOUT_APP if app == NO_APP else ():
        imported(place).require()
    return load_app(app)


def _print_next_steps(client: Client, names: list[str]) -> None:
    schedules = client.schedules(limit=10)
    say("Tasks:", ", ".join(names) or "none yet. Put @app.task above a function.")
    for schedule in schedules:
        upcoming = f"next at {literal(schedule.next_fire_time)}" if schedule.status == "active" else schedule.status
        say(f"Schedule {schedule.id}: {timing_of(schedule)}, {upcoming}")
    say("In another terminal, in this directory:")
    if schedules:
        say(f"  runlane schedules trigger {shlex.quote(schedules[0].id)}")
        say(f"  runlane schedules history {shlex.quote(schedules[0].id)}")
    elif names:
        say(f"  runlane enqueue {shlex.quote(names[0])} --args '{{}}' --wait")
    say("  runlane tasks list")
    say("  runlane approvals list")
    say("Ctrl-C stops this process. The ledger keeps its data.")
