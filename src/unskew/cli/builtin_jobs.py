"""`unskew wordcount` and `unskew sort`, which run built-in jobs."""

import os
from typing import Any

import click

from unskew.api.builtin import sorted_lines, word_counts
from unskew.api.dataset import Dataset
from unskew.api.engine import Engine
from unskew.cli.flags import (
    ENGINE_FLAGS,
    ENGINE_PARAMETERS,
    ERRORS_HELP,
    SEPARATOR_SPELLINGS,
    SHARED_OPTIONS,
    with_parameters,
)
from unskew.planning.plans import PARTITIONERS

_JOB_PARAMETERS = [
    click.argument("paths", nargs=-1, required=True),
    click.option("-o", "--output", required=True, metavar="FOLDER", help="Where to write."),
    SHARED_OPTIONS["overwrite"],
    click.option(
        "--resume", is_flag=True, help="Keep finished work if the job stops, and reuse it."
    ),
    click.option("--errors", default="strict", help=ERRORS_HELP),
    click.option(
        "--partitioner",
        type=click.Choice(PARTITIONERS),
        help="How keys are assigned to reduce tasks. Default: auto.",
    ),
    click.option("--reducers", type=int, help="The number of reduce tasks."),
    SHARED_OPTIONS["split_size"],
    click.option(
        "--sample-ratio",
        type=float,
        help="The share of the input that bdcp and range sample. Default: 0.1.",
    ),
    click.option("--retries", type=int, help="How often a task that raises is tried again."),
    SHARED_OPTIONS["backups"],
    click.option("--name", help="The job's name in its report."),
    SHARED_OPTIONS["report_keys"],
    SHARED_OPTIONS["progress"],
    click.option("-q", "--quiet", is_flag=True, help="Print no progress bars and no report."),
    SHARED_OPTIONS["address"],
    *ENGINE_PARAMETERS,
]


class _FieldNumber(click.IntRange):
    """A field's number. It also accepts `2,2`, which is how sort(1) names one field."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        first, comma, last = str(value).partition(",")
        if not first.isdecimal() or (comma and first != last):
            self.fail(f"{value!r} is not one field; give its number, such as 2", param, ctx)
        return super().convert(int(first), param, ctx)


def _run(dataset: Dataset, output: str, quiet: bool, **options: Any) -> None:
    options["name"] = options["name"] or click.get_current_context().info_name
    options["report_keys"] = True  # The output holds every key, so the report reveals nothing more.
    options["progress"] &= not quiet
    with Engine(**{flag: options.pop(flag) for flag in ENGINE_FLAGS}):
        report = dataset.write_text(output, **options).report
    if not quiet:
        click.echo(report, err=True)


@click.command()
@with_parameters(_JOB_PARAMETERS)
@click.option("--encoding", default="utf-8", show_default=True, help="The input's encoding.")
def wordcount(paths: tuple[str, ...], encoding: str, errors: str, **options: Any) -> None:
    """Count the words of PATHS, into lines of word<TAB>count.

    PATHS are files, folders or globs. Words are split at ASCII white space.
    """
    _run(word_counts(paths, encoding, errors), **options)


@click.command()
@click.option(
    "-k",
    "--field",
    type=_FieldNumber(1, 1 << 31),
    default=1,
    help="The field to sort by, counted from 1.",
)
@click.option("-t", "--separator", default="\t", help="The byte between fields. Default: a tab.")
@click.option(
    "-n", "--numeric", is_flag=True, help="Sort by the field's leading number, as sort -n."
)
@click.option("-r", "--reverse", is_flag=True, help="Largest first; equal keys keep their order.")
@with_parameters(_JOB_PARAMETERS)
@click.option("--encoding", help="Turn the input from this encoding into UTF-8 first.")
def sort(
    paths: tuple[str, ...],
    field: int,
    separator: str,
    numeric: bool,
    reverse: bool,
    encoding: str | None,
    errors: str,
    **options: Any,
) -> None:
    """Sort the lines of PATHS by one field.

    By default the parts, in the order of their names, hold the same bytes as the output of
    LC_ALL=C sort -s -t TAB -k1,1, except that a byte-order mark at the start of a file is dropped.
    Only LF ends a line. Under --numeric, a field with no number counts as zero.
    """
    byte = os.fsencode(SEPARATOR_SPELLINGS.get(separator, separator))
    if len(byte) != 1:
        raise click.BadParameter(f"{separator!r} is not one byte", param_hint="--separator")
    _run(sorted_lines(paths, encoding, errors, field, byte[0], numeric, reverse), **options)
