"""The commands that run a server and look after its jobs."""

import contextlib
import sys
import time
from typing import TYPE_CHECKING, Any

import click

from unskew.api.settings import Settings, check_address, check_backend
from unskew.cli.flags import ENGINE_PARAMETERS, with_parameters
from unskew.errors import ConfigError
from unskew.reporting.terminal import printable

if TYPE_CHECKING:
    from rich.table import Table

    from unskew.serving.protocol import Listing

_DEFAULT_SOCKET = "~/.unskew.sock"
_FRAME_S = 0.25
_LONGEST_NAME = 40

_address = click.option(
    "--address", default=_DEFAULT_SOCKET, show_default=True, help="The server's socket."
)


@click.command()
@click.option("--socket", default=_DEFAULT_SOCKET, show_default=True, help="Where to listen.")
@click.option("--group", help="Let this group's members in too.")
@click.option("--address", metavar="ray[:HOST:PORT]", help="Run the workers on this Ray cluster.")
@with_parameters(ENGINE_PARAMETERS)
def serve(socket: str, group: str | None, address: str | None, **settings: Any) -> None:
    """Run one engine for many scripts and commands, until Ctrl-C.

    Whoever can reach the socket can run any code as you.
    """
    from unskew.serving.listener import listening
    from unskew.serving.server import Server

    path, configuration = (
        check_address(socket, Settings()),
        check_backend(address, Settings(**settings)),
    )
    if isinstance(configuration, str):
        raise ConfigError(f"--address is {address!r}; use ray or ray:HOST:PORT, or see --socket")
    with contextlib.ExitStack() as cleanup:
        server = cleanup.enter_context(contextlib.closing(Server(configuration)))
        listener = cleanup.enter_context(listening(path, group))
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            engine = f"{server.workers} workers under {configuration.policy}"
            click.echo(f"serving {engine} at {printable(path)}", err=True)
            server.serve(listener)


@click.command()
@_address
@click.option("--once", is_flag=True, help="Print the table once, as when output is redirected.")
def jobs(address: str, once: bool) -> None:
    """Show a server's jobs, live until Ctrl-C."""
    from rich.console import Console
    from rich.live import Live

    from unskew.serving.client import listings

    tables = map(_table, listings(check_address(address, Settings())))
    if once or not sys.stdout.isatty():
        Console(width=None if sys.stdout.isatty() else 200).print(next(tables))
        return
    with contextlib.suppress(KeyboardInterrupt), Live(next(tables), auto_refresh=False) as live:
        for table in tables:
            live.update(table, refresh=True)
            time.sleep(_FRAME_S)


@click.command()
@click.argument("job", type=int)
@_address
def cancel(job: int, address: str) -> None:
    """End the JOB of this id on a server."""
    from unskew.serving.client import cancel_job

    cancel_job(check_address(address, Settings()), job)


def _table(listing: "Listing") -> "Table":
    from rich.table import Table
    from rich.text import Text

    busy = sum(job.running for job in listing.jobs)
    title = f"{busy} of {listing.workers} workers busy, under {listing.policy}"
    columns = "id", "name", "user", "state", "phase", "done", "workers", "preempted", "age"
    table = Table(*columns, title=title, title_justify="left", box=None, pad_edge=False)
    for job in listing.jobs:
        phase = job.phase
        cells = (
            job.id,
            printable(job.name)[:_LONGEST_NAME],
            printable(job.user),
            "running" if job.running else "paused" if job.paused else "waiting",
            phase.name if phase else "",
            f"{phase.done / phase.total:.0%}" if phase and phase.total else "",
            job.running,
            job.preemptions,
            f"{job.age_s:.0f} s",
        )
        table.add_row(*(Text(str(cell)) for cell in cells))
    return table
