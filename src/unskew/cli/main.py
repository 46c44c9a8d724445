"""The `unskew` command."""

import io
import signal
import sys

import click

from unskew.api.settings import require_working_folder
from unskew.cli.adapters import mrjob, streaming
from unskew.cli.builtin_jobs import sort, wordcount
from unskew.cli.explain import explain
from unskew.cli.generate import generate
from unskew.cli.report import report
from unskew.cli.serving import cancel, jobs, serve
from unskew.cli.simulate import simulate
from unskew.errors import Error
from unskew.reporting.terminal import printable


@click.group(
    commands=[
        explain,
        wordcount,
        sort,
        streaming,
        mrjob,
        report,
        generate,
        serve,
        jobs,
        cancel,
        simulate,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="unskew")
def commands() -> None:
    """MapReduce jobs that end when the average worker does, not the slowest."""
    require_working_folder()
    # The terminal's encoding may lack some letters of a key.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def main() -> None:
    for number in signal.SIGTERM, signal.SIGHUP:
        # Raise SystemExit, so that the job cleans up. Under nohup the signal stays ignored.
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        commands(prog_name="unskew")
    except Error as error:
        sys.exit("unskew: " + printable(str(error), keep="\n\t"))
