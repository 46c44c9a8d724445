"""`unskew serve`, which runs a server, and `jobs` and `cancel`, which talk to one."""

import contextlib
from typing import TYPE_CHECKING, Any

import click

from unskew.api.settings import Settings, check_address, check_backend
from unskew.cli.flags import ENGINE_PARAMETERS, with_parameters
from unskew.errors import ConfigError
from unskew.lazy import LazyModule
from unskew.reporting.terminal import printable
from unskew.serving import listener

if TYPE_CHECKING:
    from unskew.cli import job_table
    from unskew.serving import client, server
else:
    job_table = LazyModule("unskew.cli.job_table")
    client = LazyModule("unskew.serving.client")
    server = LazyModule("unskew.serving.server")

_DEFAULT_SOCKET = "~/.unskew.sock"

_address = click.option(
    "--address", default=_DEFAULT_SOCKET, show_default=True, help="The server's socket."
)


@click.command()
@click.option("--socket", default=_DEFAULT_SOCKET, show_default=True, help="Where to listen.")
@click.option("--group", help="Let the members of this Unix group connect too.")
@click.option("--address", metavar="ray[:HOST:PORT]", help="Run the workers on this Ray cluster.")
@with_parameters(ENGINE_PARAMETERS)
def serve(socket: str, group: str | None, address: str | None, **settings: Any) -> None:
    """Run one engine for many scripts and commands, until Ctrl-C.

    Whoever can reach the socket can run any code as you.
    """
    path, configuration = (
        check_address(socket, Settings()),
        check_backend(address, Settings(**settings)),
    )
    if isinstance(configuration, str):
        raise ConfigError(f"--address is {address!r}; use ray or ray:HOST:PORT, or see --socket")
    with contextlib.ExitStack() as cleanup:
        running = cleanup.enter_context(contextlib.closing(server.Server(configuration)))
        listening = cleanup.enter_context(listener.listening(path, group))
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            engine = f"{running.workers} workers under {configuration.policy}"
            click.echo(f"serving {engine} at {printable(path)}", err=True)
            running.serve(listening)


@click.command()
@_address
@click.option("--once", is_flag=True, help="Print the table once, as when output is redirected.")
def jobs(address: str, once: bool) -> None:
    """Show a server's jobs, live until Ctrl-C."""
    job_table.show(client.listings(check_address(address, Settings())), once)


@click.command()
@click.argument("job", type=int)
@_address
def cancel(job: int, address: str) -> None:
    """Cancel a job on a server. JOB is its id, as `unskew jobs` shows it."""
    client.cancel_job(check_address(address, Settings()), job)
