"""The options that several commands share."""

from collections.abc import Callable, Sequence
from functools import reduce

import click

from unskew.api.settings import SCHEDULER
from unskew.scheduling import POLICY_NAMES

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

ENGINE_FLAGS = ("workers", "memory", "scheduler", "scratch_dir", "gpus_per_worker", "address")
ENGINE_PARAMETERS = [
    click.option("--workers", type=int, help="Worker processes. Default: the usable cores."),
    click.option(
        "--memory",
        metavar="SIZE",
        help="Memory for all the workers together. Default: half the machine's.",
    ),
    click.option(
        "--gpus-per-worker", type=float, help="GPUs for each worker, which sees no others."
    ),
    click.option(
        "--scheduler",
        type=click.Choice(POLICY_NAMES),
        default=SCHEDULER,
        show_default=True,
        help="How jobs share the workers.",
    ),
    click.option(
        "--scratch-dir",
        metavar="FOLDER",
        help="Where intermediate files go. Default: the temporary folder.",
    ),
]
SHARED_OPTIONS = {
    "overwrite": click.option("--overwrite", is_flag=True, help="Replace an earlier job's output."),
    "report_keys": click.option(
        "--report-keys", is_flag=True, help="Name every hot key in the stored report."
    ),
    "split_size": click.option(
        "--split-size", metavar="SIZE", help="Input for each map task, such as 64MB."
    ),
    "backups": click.option(
        "--backups", is_flag=True, help="Run a second attempt at a task that lags."
    ),
    "progress": click.option(
        "--progress/--no-progress", default=True, help="Show progress bars on a terminal."
    ),
    "address": click.option(
        "--address", help="Run on the `unskew serve` at this socket, or on ray[:HOST:PORT]."
    ),
}
ERRORS_HELP = "What to do with undecodable bytes: strict (the default), replace, ignore, ..."
# Ways to write the separators that are awkward to type in a shell.
SEPARATOR_SPELLINGS = {"\\t": "\t", "TAB": "\t", "\\0": "\0"}


def with_parameters(parameters: Sequence[Decorator]) -> Decorator:
    """Applies a list of click's decorators, in the order in which `--help` should show them."""
    return lambda command: reduce(lambda inner, add: add(inner), reversed(parameters), command)
