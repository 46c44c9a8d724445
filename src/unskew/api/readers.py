"""Where data sets start."""

import codecs
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from unskew.api.dataset import Dataset, Path
from unskew.errors import ConfigError
from unskew.formats.input_files import InputFile
from unskew.formats.lines import TextFormat
from unskew.formats.text import Shape
from unskew.operators.logical import Branch, Items, OwnTable, TableRead, Text

if TYPE_CHECKING:
    from unskew.formats.tables.inputs import TableInput

_MOST_ITEMS = 10**9


def read_text(
    paths: Path | Iterable[Path],
    *,
    encoding: str | None = "utf-8",
    errors: str = "strict",
    include_path: bool = False,
) -> Dataset:
    """The lines of files, folders and globs, plain or compressed, without their endings.

    Lines are bytes with `encoding=None`, and `(path, line)` pairs with `include_path`.
    """
    shape: Shape = "named lines" if include_path else "lines"
    return text_dataset(paths, text_format(encoding, errors), shape)


def read_parquet(
    paths: Path | Iterable[Path],
    *,
    columns: str | Sequence[str] | None = None,
    include_path: bool = False,
) -> Dataset:
    """A table. Folders named `column=value` give columns, and only the columns in use are read."""
    from unskew.api.tables import column_names
    from unskew.formats.tables.parquet_input import open_parquet

    names = None if columns is None else column_names(columns, "columns")
    return table_dataset(paths, partial(open_parquet, columns=names, include_path=include_path))


def from_arrow(table: Any) -> Dataset:
    """An Arrow table, a pandas or Polars frame, or anything with Arrow's stream interface."""
    from unskew.operators.tables.inference import table_of

    if (own := table_of(table)) is None:
        raise ConfigError(
            f"from_arrow needs a table, a frame or an Arrow stream, not a {type(table).__name__}"
        )
    return Dataset((Branch(OwnTable(own)),), is_table=True)


def from_items(items: Iterable[Any]) -> Dataset:
    if not hasattr(items, "__iter__") and not hasattr(items, "__getitem__"):
        raise ConfigError(f"from_items needs an iterable, not a {type(items).__name__}")
    if isinstance(items, range) and items[_MOST_ITEMS:]:
        raise ConfigError(
            f"{items} is past the limit of {_MOST_ITEMS:,} items, which are all sent before a job "
            "starts; give the starts of its stretches, and let flat_map yield the numbers"
        )
    return Dataset((Branch(Items(items if isinstance(items, range) else tuple(items))),))


def text_format(encoding: str | None, errors: str) -> TextFormat:
    try:
        codecs.lookup_error(errors)
        if encoding is not None:
            "".encode(encoding)
            encoding = codecs.lookup(encoding).name.replace("utf-8-sig", "utf-8")
    except (LookupError, TypeError) as error:
        raise ConfigError(f"encoding={encoding!r}, errors={errors!r}: {error}") from None
    return TextFormat(encoding, errors)


def text_dataset(paths: Path | Iterable[Path], form: TextFormat, shape: Shape) -> Dataset:
    return Dataset((Branch(Text(_patterns(paths), form, shape)),))


def table_dataset(
    paths: Path | Iterable[Path], opener: "Callable[[list[InputFile]], TableInput]"
) -> Dataset:
    return Dataset((Branch(TableRead(_patterns(paths), opener)),), is_table=True)


def _patterns(paths: Path | Iterable[Path]) -> tuple[str, ...]:
    several = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    try:
        patterns = tuple(map(os.fsdecode, several))
    except TypeError:
        patterns = ()
    if not patterns:
        raise ConfigError(f"paths is {paths!r:.80}; give a path or a glob, or a list of them")
    return patterns
