"""The columns of some Parquet files taken together, from their footers and their folders."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from unskew.errors import ConfigError, InputError
from unskew.formats.concurrency import overlapped
from unskew.formats.input_files import InputFile, any_in_store
from unskew.formats.tables import folders
from unskew.formats.tables.parquet_files import Note, opened, read_note, storable_type
from unskew.formats.tables.schemas import (
    PATH_COLUMN,
    common_type,
    find_column,
    match_name,
    plain_type,
    repeated_name,
    respelled,
)

_SAMPLED_GROUPS = 3
_USUAL_TEXT_BYTES = 12
_VALUE_BYTES = {"BOOLEAN": 1 / 8, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": _USUAL_TEXT_BYTES}


class Stored(NamedTuple):
    """A column that is in the file, perhaps under another spelling."""

    name: str
    row_bytes: float


class Constant(NamedTuple):
    """A column with one value for the whole file."""

    text: str | None


class Layout(NamedTuple):
    file: InputFile
    group_rows: Sequence[int]
    footer_bytes: int
    sources: dict[str, Stored | Constant]  # by the table's names; the rest are null


class _Column(NamedTuple):
    name: str
    kind: pa.DataType | None  # a folder's value may not have one yet
    source: Stored | Constant


class _Footer(NamedTuple):
    group_rows: list[int]
    size: int
    columns: list[_Column]
    note: Note | None


def lay_out(
    files: Sequence[InputFile], wanted: Sequence[str] | None, include_path: bool
) -> tuple[pa.Schema, list[Layout]]:
    footers = list(overlapped(_read_footer, files, any_in_store(files)))
    own = [footer.note.partition_by if footer.note else () for footer in footers]
    by_name: dict[str, list[tuple[Layout, _Column]]] = {}
    layouts = []
    for file, footer, values in zip(files, footers, folders.folder_values(files, own), strict=True):
        layouts.append(layout := Layout(file, footer.group_rows, footer.size, {}))
        columns = _with_folders(footer, values)
        names = respelled([column.name for column in columns], list(by_name))
        for name, column in zip(names, columns, strict=True):
            by_name.setdefault(name, []).append((layout, column))
    fields = [(name, _settle(name, by_name[name])) for name in _chosen(list(by_name), wanted)]
    if include_path:
        if any(name == PATH_COLUMN for name, _ in fields):
            raise ConfigError(
                f"include_path adds the column {PATH_COLUMN!r}, which the files already have; "
                "leave theirs out with `columns`"
            )
        fields.append((PATH_COLUMN, pa.string()))
        for layout in layouts:
            layout.sources[PATH_COLUMN] = Constant(layout.file.name)
    return pa.schema(fields), layouts if fields else []


def _read_footer(file: InputFile) -> _Footer:
    with opened(file) as parquet:
        metadata, schema = parquet.metadata, parquet.schema_arrow
        group_rows = [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)]
        row_bytes = _row_bytes(parquet, group_rows)
        note, index = read_note(schema), _unnamed_index(schema)
        columns = [
            _Column(name, _original_type(name, kind, note), Stored(name, row_bytes.get(name, 0)))
            for name, kind in zip(schema.names, schema.types, strict=True)
            if name not in index
        ]
        return _Footer(group_rows, metadata.serialized_size, columns, note)


def _row_bytes(parquet: pq.ParquetFile, group_rows: Sequence[int]) -> dict[str, float]:
    """Of each column, once decoded. Sizes in the footer are those of the encoded values."""
    sampled = sorted(range(len(group_rows)), key=group_rows.__getitem__)[-_SAMPLED_GROUPS:]
    rows = max(1, sum(group_rows[at] for at in sampled))
    paths = parquet.reader.column_paths
    sizes = {path[0]: 0.0 for path in paths}
    for group in map(parquet.metadata.row_group, sampled):
        for leaf, path in enumerate(paths):
            chunk = group.column(leaf)
            least = chunk.num_values * _VALUE_BYTES.get(chunk.physical_type, 8)
            sizes[path[0]] += max(least, chunk.total_uncompressed_size) / rows
    return sizes


def _unnamed_index(schema: pa.Schema) -> list[str]:
    """A named index is data, and the other is only pandas' row labels."""
    try:
        index = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        unnamed = ("__index_level_", "__null_dask_index__")
        return [name for name in index if isinstance(name, str) and name.startswith(unnamed)]
    except (KeyError, TypeError, ValueError):
        return []


def _original_type(name: str, kind: pa.DataType, note: Note | None) -> pa.DataType:
    """Parquet has no seconds, no wide dates and no lists of fixed size."""
    kind = plain_type(kind)
    if note is not None:
        original = note.schema.field(name).type
        if storable_type(original) == kind:
            return original
        in_seconds = getattr(original, "unit", None) == "s" and getattr(kind, "unit", None) == "ms"
        if (in_seconds or types.is_date64(original)) and common_type(original, kind) == kind:
            return original
    return kind


def _with_folders(footer: _Footer, values: dict[str, str | None]) -> list[_Column]:
    """A column that is in the file too is read from there, where it has its type."""
    if not values:
        return footer.columns
    stored = [column.name for column in footer.columns]
    noted = footer.note.schema if footer.note else pa.schema([])
    places = {name: place for place, name in enumerate(noted.names)}
    columns = footer.columns + [
        _Column(name, noted.field(name).type if name in places else None, Constant(text))
        for name, text in values.items()
        if name not in stored and (name in places or match_name(name, stored) is None)
    ]
    return sorted(columns, key=lambda column: places.get(column.name, len(places)))


def _chosen(names: list[str], wanted: Sequence[str] | None) -> list[str]:
    if wanted is None:
        return names
    chosen = [find_column(name, names, "`columns`") for name in wanted]
    if (repeated := repeated_name(chosen)) is not None:
        raise ConfigError(f"`columns` names {repeated!r} twice")
    return chosen


def _settle(name: str, found: Sequence[tuple[Layout, _Column]]) -> pa.DataType:
    """Notes in each layout where the column comes from, and returns its type."""
    # Each type with its first file. An extension type may have no hash.
    typed: list[tuple[pa.DataType, InputFile]] = []
    texts: dict[str, InputFile] = {}
    for layout, column in found:
        if name in layout.sources:
            raise InputError(
                f"{layout.file.name!r} has the column {name!r} twice; leave it out with `columns`"
            )
        layout.sources[name] = column.source
        if column.kind is not None and all(column.kind != seen for seen, _ in typed):
            typed.append((column.kind, layout.file))
        if isinstance(column.source, Constant) and column.source.text is not None:
            texts.setdefault(column.source.text, layout.file)
    kind = _common_type(name, typed)
    if not typed or (texts and types.is_null(kind)):
        return folders.inferred_type(texts)
    for text, file in texts.items():
        try:
            folders.parsed(text, kind)
        except pa.ArrowException:
            raise InputError(
                f"{file.name!r} is in a folder where {name!r} is {text!r}, but that column is "
                f"{kind} in {typed[0][1].name!r}; rename the folder"
            ) from None
    return kind


def _common_type(name: str, typed: Sequence[tuple[pa.DataType, InputFile]]) -> pa.DataType:
    common = pa.null()
    for kind, file in typed:
        if (common := common_type(common, kind)) is None:
            other, earlier = next(each for each in typed if common_type(each[0], kind) is None)
            raise InputError(
                f"the column {name!r} is {other} in {earlier.name!r} but {kind} in "
                f"{file.name!r}; read them separately, or leave it out with `columns`"
            )
    return common
