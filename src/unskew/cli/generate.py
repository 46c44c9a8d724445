"""`unskew generate`: seeded inputs whose keys follow Zipf's law."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

import click

from unskew.api.sizes import parse_size
from unskew.errors import ConfigError, OutputError, storage_errors
from unskew.lazy import LazyModule
from unskew.storage.locations import locate

if TYPE_CHECKING:
    from unskew.cli import zipf
else:
    zipf = LazyModule("unskew.cli.zipf")

_DEFAULT_KEYS = {"words": 1_000_000, "records": 100_000}
_MAX_KEYS = 100_000_000


@click.command()
@click.argument("kind", type=click.Choice(list(_DEFAULT_KEYS)), default="words")
@click.option("-o", "--output", required=True, metavar="FILE", help="The file to write.")
@click.option(
    "--size",
    default="64MB",
    show_default=True,
    metavar="SIZE",
    help="Stop at the end of the line that reaches this size.",
)
@click.option(
    "--keys",
    type=int,
    help="How many distinct words or keys to draw from.  "
    f"[default: {_DEFAULT_KEYS['words']} words, {_DEFAULT_KEYS['records']} record keys]",
)
@click.option(
    "--skew",
    default=1.1,
    show_default=True,
    help="The key of rank r has weight r^-skew; 0 is uniform.",
)
@click.option("--seed", default=0, show_default=True, help="Another seed gives another file.")
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
def generate(
    kind: str, output: str, size: str, keys: int | None, skew: float, seed: int, overwrite: bool
) -> None:
    """Write a skewed input file. The same arguments give the same bytes.

    \b
    words    ten words a line; frequent words are short (the default)
    records  100-byte lines: a ten-byte key, a TAB and a unique payload
    """
    size_bytes = parse_size(size, "--size")
    if keys is None:
        keys = _DEFAULT_KEYS[kind]
    if not 1 <= keys <= _MAX_KEYS:
        raise ConfigError(f"--keys is {keys}; use a number from 1 to {_MAX_KEYS}")
    if not 0 <= skew < math.inf:
        raise ConfigError(f"--skew is {skew}; use 0 for uniform keys, or more, such as 1.1")
    if seed < 0:
        raise ConfigError(f"--seed is {seed}; use 0 or more")

    chunks = zipf.word_lines if kind == "words" else zipf.record_lines
    with _atomic_file(output, overwrite) as file:
        remaining = size_bytes
        for chunk in chunks(keys, skew, seed):
            if len(chunk) >= remaining:
                file.write(chunk[: chunk.index(b"\n", remaining - 1) + 1])
                break
            remaining -= file.write(chunk)


@contextmanager
def _atomic_file(path: str, overwrite: bool) -> Iterator[BinaryIO]:
    """Opens a file that appears at `path` only once it is complete."""
    store, path = locate(path)
    if store is not None:
        raise OutputError(f"{path!r} is on an object store; generate a local file, and upload it")
    target = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OutputError(f"{path!r} is a folder or a device; name a file to write")
    if os.path.exists(target) and not overwrite:
        raise OutputError(f"{path!r} already exists; pass --overwrite to replace it")
    folder = os.path.dirname(target)
    # The leading dot hides the draft from a job that reads this folder meanwhile.
    draft = os.path.join(folder, f".unskew-generate-{os.urandom(6).hex()}")
    try:
        with storage_errors(path):
            os.makedirs(folder, exist_ok=True)
            with open(draft, "xb") as file:
                yield file
            os.replace(draft, target)
    finally:
        with suppress(OSError):
            os.unlink(draft)
