"""Where data sets start."""

import codecs
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from unskew.api.dataset import Dataset, Path
from unskew.errors import ConfigError
from unskew.formats.text.lines import TextFormat
from unskew.formats.text.reader import Shape
from unskew.plan.logical import Branch, Items, OwnTable, TableRead, Text
from unskew.storage.input_files import InputFile

if TYPE_CHECKING:
    from unskew.formats.arrow.inputs import TableInput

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
    objects: str | Sequence[str] = (),
) -> Dataset:
    """A table. Folders named `column=value` give columns, and only the columns in use are read.

    The columns in `objects` are unpickled, which can run any code, so name them only in files that
    you trust.
    """
    from unskew.api.tables import column_names
    from unskew.formats.parquet.inputs import open_parquet

    names = None if columns is None else column_names(columns, "columns")
    opener = partial(open_parquet, columns=names, include_path=include_path)
    return with_objects(table_dataset(paths, opener), objects)


def from_arrow(table: Any, *, objects: str | Sequence[str] = ()) -> Dataset:
    """An Arrow table, a pandas or Polars frame, or anything with Arrow's stream interface.

    The columns in `objects` hold pickles, or in a pandas frame any objects.
    """
    from unskew.api.tables import own_table

    dataset = Dataset((Branch(OwnTable(own_table(table, objects))),), is_table=True)
    return with_objects(dataset, objects)


def with_objects(table: Dataset, objects: str | Sequence[str]) -> Dataset:
    from unskew.api.tables import column_names
    from unskew.operators.tables.rows import ReadObjects

    names = column_names(objects, "objects")
    return table._then(ReadObjects(names)) if names else table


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
