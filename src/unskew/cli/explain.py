"""`unskew explain`, which looks for skew in data before any job is written."""

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from unskew.api.sizes import parse_size
from unskew.cli.flags import ERRORS_HELP, SEPARATOR_SPELLINGS, with_parameters
from unskew.lazy import LazyModule
from unskew.node.launcher import stop_early_server
from unskew.node.resources import usable_cores
from unskew.storage.input_files import any_in_store

if TYPE_CHECKING:
    from unskew.explain import findings, inputs, sampling, text, verdicts
else:
    findings = LazyModule("unskew.explain.findings")
    inputs = LazyModule("unskew.explain.inputs")
    sampling = LazyModule("unskew.explain.sampling")
    text = LazyModule("unskew.explain.text")
    verdicts = LazyModule("unskew.explain.verdicts")

_MOST_WORKERS = 100_000
_KEY_OPTIONS = [
    click.option(
        "--by",
        multiple=True,
        metavar="COLUMNS",
        help="The key columns of a table, as in user or user,day.",
    ),
    click.option("--words", is_flag=True, default=None, help="For text, take each word as a key."),
    click.option(
        "-k",
        "--field",
        type=click.IntRange(1, 1 << 31),
        help="For text, the field that is the key. Default: 1.",
    ),
    click.option("-t", "--separator", help="For text, what separates the fields. Default: a tab."),
]
_READER_OPTIONS = [
    click.option("--encoding", help="The input's encoding. Default: utf-8."),
    click.option("--errors", help=ERRORS_HELP),
    click.option(
        "--types",
        multiple=True,
        metavar="[COLUMN=]TYPE",
        help="For CSV and JSON Lines, a column's type, or that of all. May be repeated.",
    ),
    click.option("--delimiter", help="For CSV, what separates the fields. Default: detected."),
    click.option("--quote", help="For CSV, the quote character, or 'none'."),
    click.option("--escape", help="For CSV, the character that escapes a quote."),
    click.option("--comment", help="For CSV, the character that starts a comment line."),
    click.option(
        "--nulls", multiple=True, help="For CSV, text that stands for a null. May be repeated."
    ),
    click.option("--skip-rows", type=int, help="For CSV, the lines to skip above the header."),
    click.option(
        "--names", metavar="A,B,...", help="For CSV without a header, the columns' names."
    ),
    click.option("--decimal", help="For CSV, the decimal mark: '.' or ','."),
    click.option(
        "--date-format", multiple=True, help="For CSV, a format such as %d/%m/%Y. May be repeated."
    ),
    click.option(
        "--ragged",
        type=click.Choice(["error", "pad", "skip"]),
        help="For CSV, what to do with a row of the wrong width. Default: error.",
    ),
]


@click.command()
@click.argument("paths", nargs=-1, required=True)
@with_parameters(_KEY_OPTIONS)
@click.option(
    "--workers",
    type=click.IntRange(1, _MOST_WORKERS),
    help="The workers to predict the balance for. Default: the usable cores.",
)
@click.option(
    "--top", type=click.IntRange(1, 1000), default=10, help="How many keys to list. Default: 10."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the fields above.")
@click.option("--sample", metavar="SIZE", help="How much input to sample. Default: 16MB.")
@click.option("--exact", is_flag=True, help="Count everything, however long it takes.")
@click.option("--seed", type=int, default=0, help="Another seed gives another sample.")
@click.option(
    "--format",
    type=click.Choice(["csv", "jsonl", "parquet", "text"]),
    help="The input's format. Default: from the files' names.",
)
@with_parameters(_READER_OPTIONS)
def explain(
    paths: tuple[str, ...],
    workers: int | None,
    top: int,
    as_json: bool,
    sample: str | None,
    exact: bool,
    seed: int,
    format: str | None,
    **options: Any,
) -> None:
    """Say whether the keys of PATHS are skewed, and what would help.

    PATHS are files, folders, globs or URIs. The key is a table's columns, or for text the first
    field or each word. No job is run. The same files and flags always give the same output.

    The sample is one block from each of about 1,024 equal intervals of the input, or 256 on an
    object store, so it sees sorted input throughout. An input of up to twice --sample is counted
    whole. A compressed file must be unpacked from its start, so if there are many, only some are
    drawn, and the errors do not cover the others. Otherwise a share lies within its error at least
    95 times in 100. A bad record outside the blocks goes unnoticed. --exact holds all the distinct
    keys in memory.

    The balance is the busiest worker's records over the average. It is counted before any combiner,
    and assumes that all records cost the same and that all workers are equally fast.

    \b
    --json gives these fields:
      version     1.
      format, files, bytes, key, workers
                  What was asked about.
      exact, records, sampled_records, sampled_blocks, keys_seen
                  What was counted. records is an estimate unless exact.
      resolution  The largest share that a key could have and not be seen,
                  if its records lie together.
      hot_keys    Each one's key as text, its columns' values, and its
                  records, share and error.
      nulls       The records, share and error of keys that hold a null.
      balance     For each partitioner, the balance with keys whole and
                  split, and whether it splits_keys.
      bound       The hottest key's share times the workers, at least 1.
      verdict     skewed if auto with whole keys gives 1.2 or more, uneven
                  if hash does, or else even. It is unsure if the error
                  leaves that open, and empty if there are no records.
      summary, advice, notes
                  The findings in words.
    """
    if exact and sample is not None:
        raise click.UsageError("--exact counts everything, so it excludes --sample")
    size = sampling.DEFAULT_SAMPLE_SIZE if sample is None else parse_size(sample, "--sample")
    if size < sampling.SMALLEST_SAMPLE_SIZE:
        smallest_kb = sampling.SMALLEST_SAMPLE_SIZE >> 10
        raise click.UsageError(f"--sample {sample} is too small; use {smallest_kb}KB or more")
    stop_early_server()  # or the readers would start a fork server, though no job follows
    opened = inputs.open_paths(paths, format, _given_options(options))
    chosen = sampling.BlockSample(
        opened.sources, math.inf if exact else size, seed, any_in_store(opened.files)
    )
    if verdicts.has_long_scan(chosen) and (note := verdicts.scan_note(opened.format, chosen)):
        click.echo(f"This may take a while. {note}", err=True)
    found = findings.findings(opened, chosen, workers or usable_cores(), top)
    click.echo(json.dumps(found, indent=2) if as_json else text.findings_text(found))


def _given_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Keeps the flags that the user gave, and converts them to what the readers take."""
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    for name in given.keys() & {"separator", "delimiter"}:
        given[name] = SEPARATOR_SPELLINGS.get(given[name], given[name])
    if given.get("quote") in ("", "none", "None"):
        given["quote"] = None
    if "names" in given:
        given["names"] = given["names"].split(",")
    if "types" in given:
        given["types"] = _types(given["types"])
    return given


def _types(given: Sequence[str]) -> str | dict[str, str]:
    if all("=" in item for item in given):
        return {name: kind for name, _, kind in (item.rpartition("=") for item in given)}
    if len(given) > 1:
        raise click.UsageError("--types takes one type for all columns, or COLUMN=TYPE for each")
    return given[0]
