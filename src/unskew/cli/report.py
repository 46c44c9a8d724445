"""`unskew report`, which shows a finished job's report."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from unskew.errors import OutputError
from unskew.lazy import LazyModule
from unskew.storage.manifests import REPORT, SUCCESS

if TYPE_CHECKING:
    from unskew.reporting import loading, page, text
else:
    loading = LazyModule("unskew.reporting.loading")
    page = LazyModule("unskew.reporting.page")
    text = LazyModule("unskew.reporting.text")


@click.command()
@click.argument("out")
@click.option("-o", "--output", metavar="FILE", help="Write an HTML page, which needs no network.")
def report(out: str, output: str | None) -> None:
    """Show where a finished job's time went, with advice.

    OUT is the job's output folder or its _report.json, on a disk or in a store.
    """
    job = loading.load_report(out)
    if output is None:
        click.echo(text.text_of(job))
    else:
        _write_page(output, page.page_of(job), out)


def _write_page(path: str, html: str, source: str) -> None:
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
            file.write(html)
    except OSError as error:
        raise OutputError(f"cannot write {path!r}: {error.strerror}") from None
