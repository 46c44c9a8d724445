"""Where data sets start."""

import codecs
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, BinaryIO

from unskew.api.paths import Path, patterns_of
from unskew.errors import ConfigError
from unskew.lazy import LazyModule
from unskew.node.launcher import expect_job

# These load only after `expect_job`, so that the fork server's imports run at the same time.
if TYPE_CHECKING:
    from unskew.api import dataset, functions
    from unskew.api.dataset import Dataset
    from unskew.formats.text import lines
    from unskew.formats.text.reader import Shape
    from unskew.operators import read_files as file_reads
    from unskew.operators import reads
else:
    dataset = LazyModule("unskew.api.dataset")
    file_reads = LazyModule("unskew.operators.read_files")
    functions = LazyModule("unskew.api.functions")
    lines = LazyModule("unskew.formats.text.lines")
    reads = LazyModule("unskew.operators.reads")

_MOST_ITEMS = 10**9


def read_text(
    paths: Path | Iterable[Path],
    *,
    encoding: str | None = "utf-8",
    errors: str = "strict",
    include_path: bool = False,
) -> "Dataset":
    """The lines of files, folders and globs, plain or compressed, without their endings.

    Lines are bytes with `encoding=None`, and `(path, line)` pairs with `include_path`.

    For every reader, a name that exists is never taken for a glob, and a file that several links in
    a folder lead to is read once. Names that start with `_` or `.` are skipped, unless that level
    of the path starts so too, as in `logs/_*/day`. Pipes are refused, and so are archives, but for
    a zip of one file and in `read_files`.

    >>> unskew.read_text("*.csv").collect()
    ['item,price', 'tea,3', 'jam,5']
    """
    expect_job()
    shape: Shape = "named lines" if include_path else "lines"
    return text_dataset(paths, text_format(encoding, errors), shape)


def read_files(
    paths: Path | Iterable[Path],
    parse: Callable[[str, BinaryIO], Iterable[Any]] | type | None = None,
) -> "Dataset":
    r"""`(path, bytes)` for each file, or the records that `parse(path, stream)` yields for it.

    A compressed file is decompressed. An archive, such as a tar or a zip, is left for `parse`.

    `parse` is called once for each file, unless something fails. It may return a list, and may be a
    class, as in `map`. Its records may travel to another worker, so they must stand alone: yield a
    member's bytes, and not its open file. The stream has no `fileno`. It can seek, but a seek
    backwards decompresses the file again from its start.

    Only one worker can parse a file. If one is much more than a worker's share, all the files are
    first parsed into scratch, in the phase `unpack`, and the workers then share their records.

    Under `rejects`, `timeout` and `retries`, the parsing of a file is one call, and a file that
    fails gives no records. `max_rejects` counts files, so raise it if there are fewer than ten.
    Damage to a compressed file counts even if `parse` catches the exception, but is not looked for
    if `parse` stops over 1 MB before the end. Only `parse` can tell that a plain file is truncated.

    >>> def first_line(path, stream):
    ...     yield stream.readline()
    >>> unskew.read_files("*.csv", first_line).collect()
    [b'item,price\n']
    """
    expect_job()
    if parse is not None:
        functions.require_functions(parse=parse)
    given = () if parse is None else (parse,)
    return dataset.Dataset(file_reads.ReadWholeFiles(patterns_of(paths), functions=given))


def from_items(items: Iterable[Any]) -> "Dataset":
    """The items of any iterable, which is read now. Dicts make a table.

    >>> unskew.from_items(range(3)).collect()
    [0, 1, 2]
    """
    if not hasattr(items, "__iter__") and not hasattr(items, "__getitem__"):
        raise ConfigError(f"from_items needs an iterable, not a {type(items).__name__}")
    if isinstance(items, range) and items[_MOST_ITEMS:]:
        raise ConfigError(
            f"{items} is past the limit of {_MOST_ITEMS:,} items, which are all sent before a job "
            "starts; give the start of each block, and let flat_map yield the numbers"
        )
    expect_job()
    return dataset.Dataset(reads.ReadItems(items if isinstance(items, range) else tuple(items)))


def text_format(encoding: str | None, errors: str) -> "lines.TextFormat":
    try:
        codecs.lookup_error(errors)
        if encoding is not None:
            "".encode(encoding)
            encoding = codecs.lookup(encoding).name.replace("utf-8-sig", "utf-8")
    except (LookupError, TypeError) as error:
        raise ConfigError(f"encoding={encoding!r}, errors={errors!r}: {error}") from None
    return lines.TextFormat(encoding, errors)


def text_dataset(
    paths: Path | Iterable[Path], form: "lines.TextFormat", shape: "Shape"
) -> "Dataset":
    return dataset.Dataset(reads.ReadText(patterns_of(paths), form, shape))
