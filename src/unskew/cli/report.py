"""The command that shows a finished job's report."""

import os
from pathlib import Path

import click

from unskew.errors import OutputError


@click.command()
@click.argument("out")
@click.option("-o", "--output", metavar="FILE", help="Write an HTML page, which needs no network.")
def report(out: str, output: str | None) -> None:
    """Show where a finished job's time went, with advice.

    OUT is the job's output folder or its _report.json, on a disk or in a store.
    """
    from unskew.reporting.loading import load_report

    job = load_report(out)
    if output is None:
        from unskew.reporting.text import text_of

        click.echo(text_of(job))
    else:
        from unskew.reporting.page import page_of

        _write(output, page_of(job), out)


def _write(path: str, page: str, source: str) -> None:
    from unskew.storage.manifests import REPORT, SUCCESS

    named, target = Path(os.path.realpath(source)), Path(os.path.realpath(path))
    if os.path.basename(path) == REPORT or target == named:
        raise OutputError(f"the page would replace {path!r}; give -o a name such as page.html")
    folder = named.parent if named.name == REPORT else named
    if target.is_relative_to(folder) and (folder / SUCCESS).exists():
        raise OutputError(
            f"{path!r} is inside the job's output, where it would pass for data; "
            "give -o a file outside that folder"
        )
    if "://" in path:
        raise OutputError("-o takes a file on this machine, such as page.html, and not a URI")
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(page)
    except OSError as error:
        raise OutputError(f"cannot write {path!r}: {error.strerror}") from None
