"""The command that looks at data before any job is written."""

import math
from collections.abc import Sequence
from typing import Any

import click

from unskew.cli.flags import SPELLED_MARKS, with_parameters

_MOST_WORKERS = 100_000
_KEY = [
    click.option("--by", multiple=True, metavar="COLUMNS", help="A table's key: user, or a,b."),
    click.option("--words", is_flag=True, default=None, help="Text: each word is a key."),
    click.option("-k", "--field", type=click.IntRange(1, 1 << 31), help="Text: default 1."),
    click.option("-t", "--separator", help="Text: between fields. Default: a tab."),
]
_READER = [
    click.option("--encoding", help="Default: utf-8."),
    click.option("--errors", help="For undecodable bytes: strict, replace, ..."),
    click.option(
        "--types", multiple=True, metavar="[COLUMN=]TYPE", help="CSV, JSON Lines. May be repeated."
    ),
    click.option("--delimiter", help="CSV. Default: found in each file."),
    click.option("--quote", help="CSV. 'none' makes quotes ordinary characters."),
    click.option("--escape", help="CSV: the character that escapes a quote."),
    click.option("--comment", help="CSV: the character that starts a comment line."),
    click.option("--nulls", multiple=True, help="CSV: a null's text. May be repeated."),
    click.option("--skip-rows", type=int, help="CSV: lines above the header."),
    click.option("--names", metavar="A,B,...", help="CSV: the columns, if there is no header."),
    click.option("--decimal", help="CSV: '.' or ','."),
    click.option("--date-format", multiple=True, help="CSV: as %d/%m/%Y. May be repeated."),
    click.option("--ragged", type=click.Choice(["error", "pad", "skip"]), help="CSV."),
]


@click.command()
@click.argument("paths", nargs=-1, required=True)
@with_parameters(_KEY)
@click.option("--workers", type=click.IntRange(1, _MOST_WORKERS), help="Default: the usable cores.")
@click.option("--top", type=click.IntRange(1, 1000), default=10, help="Keys to list. Default: 10.")
@click.option("--json", "as_json", is_flag=True, help="For programs.")
@click.option("--sample", metavar="SIZE", help="How much to count. Default: 16MB.")
@click.option("--exact", is_flag=True, help="Count everything, however long it takes.")
@click.option("--seed", type=int, default=0, help="Another gives another sample.")
@click.option(
    "--format",
    type=click.Choice(["csv", "jsonl", "parquet", "text"]),
    help="Default: told from the files' names.",
)
@with_parameters(_READER)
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
    field or each word. No job is run.
    """
    import json

    from unskew.api.sizes import parse_size
    from unskew.explain.findings import findings
    from unskew.explain.opening import open_paths
    from unskew.explain.page import page
    from unskew.explain.sampling import LEAST_SIZE, USUAL_SIZE, Sample
    from unskew.explain.verdicts import is_long, passing_note
    from unskew.node.resources import usable_cores
    from unskew.storage.input_files import any_in_store

    if exact and sample is not None:
        raise click.UsageError("--exact counts everything, so it excludes --sample")
    size = USUAL_SIZE if sample is None else parse_size(sample, "--sample")
    if size < LEAST_SIZE:
        raise click.UsageError(
            f"--sample {sample} says too little; use {LEAST_SIZE >> 10}KB or more"
        )
    opened = open_paths(paths, format, _given(options))
    chosen = Sample(opened.sources, math.inf if exact else size, seed, any_in_store(opened.files))
    if is_long(chosen) and (note := passing_note(opened.format, chosen)):
        click.echo(f"This may take a while. {note}", err=True)
    found = findings(opened, chosen, workers or usable_cores(), top)
    click.echo(json.dumps(found, indent=2) if as_json else page(found))


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    """Those that were given, as the readers take them."""
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    for name in given.keys() & {"separator", "delimiter"}:
        given[name] = SPELLED_MARKS.get(given[name], given[name])
    if given.get("quote") in ("", "none", "None"):
        given["quote"] = None
    if "names" in given:
        given["names"] = given["names"].split(",")
    if "types" in given:
        given["types"] = _types(given["types"])
    return given


def _types(given: Sequence[str]) -> str | dict[str, str]:
    if all("=" in own for own in given):
        return {name: kind for name, _, kind in (own.rpartition("=") for own in given)}
    if len(given) > 1:
        raise click.UsageError("--types takes one type for all columns, or COLUMN=TYPE for each")
    return given[0]
