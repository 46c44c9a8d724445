"""The columns of some Parquet files taken together, from their footers and their folders."""

from collections.abc import Mapping, Sequence, Set
from functools import partial, reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from unskew.columns.categories import joined_categories
from unskew.columns.dtypes import Dtype, DtypeKind, common_dtype, field_of
from unskew.columns.values import is_interval, register_pandas_types
from unskew.errors import ConfigError, InputError
from unskew.formats.arrow import partition_folders
from unskew.formats.arrow.column_names import (
    caseless,
    find_column,
    match_name,
    matched_names,
    repeated_name,
)
from unskew.formats.arrow.schemas import PATH_COLUMN, common_type, plain_type
from unskew.formats.parquet.files import Note, opened, read_note, storable_type
from unskew.formats.parquet.pandas_metadata import (
    Numbering,
    index_names,
    named_ranges,
    stored_dtypes,
)
from unskew.formats.parquet.statistics import ColumnStatistics
from unskew.storage.concurrency import concurrent_map
from unskew.storage.input_files import InputFile, any_in_store

_SAMPLED_GROUPS = 3
_USUAL_TEXT_BYTES = 12
_VALUE_BYTES = {"BOOLEAN": 1 / 8, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": _USUAL_TEXT_BYTES}


class StoredColumn(NamedTuple):
    """A column that is in the file, perhaps under another spelling."""

    name: str
    row_bytes: float
    statistics: ColumnStatistics | None = None  # only if a filter will look at them


class ConstantColumn(NamedTuple):
    """A column with one value for the whole file."""

    text: str | None


Source = StoredColumn | ConstantColumn | Numbering


class ParquetLayout(NamedTuple):
    file: InputFile
    group_rows: Sequence[int]
    footer_bytes: int
    sources: dict[str, Source]  # by the table's names; the rest are null
    skipped_groups: frozenset[int] = frozenset()


class TableLayout(NamedTuple):
    schema: pa.Schema
    layouts: list[ParquetLayout]
    # Those that only folders give, each with whether its type was inferred from their names.
    folder_columns: dict[str, bool]


class _FileColumn(NamedTuple):
    name: str
    kind: pa.DataType | None  # a folder's value may not have one yet
    source: Source
    dtype: Dtype | None = None


class _Footer(NamedTuple):
    group_rows: list[int]
    size: int
    columns: list[_FileColumn]
    note: Note | None


def lay_out(
    files: Sequence[InputFile], wanted: Sequence[str] | None, include_path: bool, filtered: Set[str]
) -> TableLayout:
    """The columns whose `caseless` names are in `filtered` get their statistics."""
    footers = list(concurrent_map(partial(_read_footer, filtered), files, any_in_store(files)))
    partition_columns = [footer.note.partition_by if footer.note else () for footer in footers]
    by_name: dict[str, list[tuple[ParquetLayout, _FileColumn]]] = {}
    layouts = []
    for file, footer, values in zip(
        files, footers, partition_folders.folder_values(files, partition_columns), strict=True
    ):
        layouts.append(layout := ParquetLayout(file, footer.group_rows, footer.size, {}))
        columns = _with_folders(footer, values)
        names = matched_names([column.name for column in columns], list(by_name))
        for name, column in zip(names, columns, strict=True):
            by_name.setdefault(name, []).append((layout, column))
    fields, folder_columns = [], {}
    for name in chosen_columns(list(by_name), wanted):
        kind = _settle(name, by_name[name])
        fields.append(field_of(name, kind, _common_dtype(name, by_name[name])))
        if all(isinstance(column.source, ConstantColumn) for _, column in by_name[name]):
            kinds = (column.kind for _, column in by_name[name])
            folder_columns[name] = all(kind is None or types.is_null(kind) for kind in kinds)
    if include_path:
        if any(field.name == PATH_COLUMN for field in fields):
            raise ConfigError(
                f"include_path adds the column {PATH_COLUMN!r}, which the files already have; "
                "leave theirs out with `columns`"
            )
        fields.append(pa.field(PATH_COLUMN, pa.string()))
        for layout in layouts:
            layout.sources[PATH_COLUMN] = ConstantColumn(layout.file.name)
    return TableLayout(pa.schema(fields), layouts if fields else [], folder_columns)


def declared_layouts(
    files: Sequence[InputFile],
    schema: pa.Schema,
    constants: Mapping[str, partition_folders.FolderValues],
    filtered: Set[str],
) -> list[ParquetLayout]:
    """Neither the files' metadata nor their folders have any say."""

    def layout_of(file: InputFile) -> ParquetLayout:
        texts = constants[file.name]
        sources: dict[str, Source] = {name: ConstantColumn(text) for name, text in texts.items()}
        with opened(file) as parquet:
            group_rows, stored = _group_rows(parquet), parquet.schema_arrow.names
            sizes = _row_bytes(parquet, group_rows)
            for name in schema.names:
                if name not in sources and (found := match_name(name, stored)) is not None:
                    sources[name] = _stored(parquet, found, name, sizes, filtered)
            return ParquetLayout(file, group_rows, parquet.metadata.serialized_size, sources)

    return list(concurrent_map(layout_of, files, any_in_store(files)))


def _read_footer(filtered: Set[str], file: InputFile) -> _Footer:
    with opened(file) as parquet:
        metadata, schema = parquet.metadata, parquet.schema_arrow
        note = read_note(schema)
        if not register_pandas_types(schema):
            group_rows = _group_rows(parquet)
            columns = _columns(parquet, note, _row_bytes(parquet, group_rows), filtered)
            return _Footer(group_rows, metadata.serialized_size, columns, note)
    return _read_footer(filtered, file)


def _group_rows(parquet: pq.ParquetFile) -> list[int]:
    metadata = parquet.metadata
    return [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)]


def _stored(
    parquet: pq.ParquetFile, stored: str, name: str, sizes: dict[str, float], filtered: Set[str]
) -> StoredColumn:
    is_filtered = filtered and caseless([name]) <= filtered
    statistics = ColumnStatistics.of(parquet, stored) if is_filtered else None
    return StoredColumn(stored, sizes.get(stored, 0), statistics)


def _columns(
    parquet: pq.ParquetFile, note: Note | None, sizes: dict[str, float], filtered: Set[str]
) -> list[_FileColumn]:
    schema = parquet.schema_arrow
    dtypes = stored_dtypes(parquet) if note is None else note.dtypes()
    index, columns = index_names(schema), []
    for stored, kind in zip(schema.names, schema.types, strict=True):
        if (name := index.get(stored, stored)) is not None:
            source = _stored(parquet, stored, name, sizes, filtered)
            kind = _original_type(stored, kind, note)
            columns.append(_FileColumn(name, kind, source, dtypes.get(stored)))
    ranges = named_ranges(schema, parquet.metadata.num_rows)
    return columns + [
        _FileColumn(name, pa.int64(), numbering) for name, numbering in ranges.items()
    ]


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


def _original_type(name: str, kind: pa.DataType, note: Note | None) -> pa.DataType:
    """Parquet has no seconds, no wide dates and no lists of fixed size."""
    kind = plain_type(kind)
    if note is not None:
        original = note.schema.field(name).type
        if storable_type(original) == kind or (is_interval(original) and is_interval(kind)):
            return original
        in_seconds = getattr(original, "unit", None) == "s" and getattr(kind, "unit", None) == "ms"
        if (in_seconds or types.is_date64(original)) and common_type(original, kind) == kind:
            return original
    return kind


def _with_folders(footer: _Footer, values: dict[str, str | None]) -> list[_FileColumn]:
    """A column that is in the file too is read from there, where it has its type."""
    if not values:
        return footer.columns
    stored = [column.name for column in footer.columns]
    noted = footer.note.schema if footer.note else pa.schema([])
    indexes = {name: index for index, name in enumerate(noted.names)}
    kinds = dict(zip(noted.names, noted.types, strict=True))
    dtypes = footer.note.dtypes() if footer.note else {}
    columns = footer.columns + [
        _FileColumn(name, kinds.get(name), ConstantColumn(text), dtypes.get(name))
        for name, text in values.items()
        if name not in stored and (name in indexes or match_name(name, stored) is None)
    ]
    return sorted(columns, key=lambda column: indexes.get(column.name, len(indexes)))


def chosen_columns(names: list[str], wanted: Sequence[str] | None) -> list[str]:
    if wanted is None:
        return names
    chosen = [find_column(name, names, "`columns`") for name in wanted]
    if (repeated := repeated_name(chosen)) is not None:
        raise ConfigError(f"`columns` names {repeated!r} twice")
    return chosen


def _settle(name: str, found: Sequence[tuple[ParquetLayout, _FileColumn]]) -> pa.DataType:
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
        if isinstance(column.source, ConstantColumn) and column.source.text is not None:
            texts.setdefault(column.source.text, layout.file)
    kind = _common_type(name, typed)
    if not typed or (texts and types.is_null(kind)):
        return partition_folders.inferred_type(texts)
    for text, file in texts.items():
        try:
            partition_folders.parsed(text, kind)
        except pa.ArrowException:
            raise InputError(
                f"{file.name!r} is in a folder where {name!r} is {text!r}, but that column is "
                f"{kind} in {typed[0][1].name!r}; rename the folder"
            ) from None
    return kind


def _common_dtype(name: str, found: Sequence[tuple[ParquetLayout, _FileColumn]]) -> Dtype | None:
    """As in pandas, the files' categories are joined."""
    typed = [
        (layout, column)
        for layout, column in found
        if column.kind is None or column.kind != pa.null()
    ]
    files = {column.dtype: layout.file for layout, column in reversed(typed)}
    dtypes = list(dict.fromkeys(column.dtype for _, column in typed))
    categorical = [dtype for dtype in dtypes if dtype is not None and dtype.is_categorical]
    if len(dtypes) < 2 or len(categorical) < len(dtypes):
        return reduce(common_dtype, dtypes) if dtypes else None
    is_ordered = all(dtype.kind == DtypeKind.ORDERED for dtype in categorical)
    lists = [dtype.categories_as() for dtype in categorical]
    if any(values.type != lists[0].type for values in lists):
        return None
    if (joined := joined_categories(lists, is_ordered)) is None:
        first, *_, last = (files[dtype].name for dtype in categorical)
        raise InputError(
            f"the column {name!r} has ordered categories that differ between files, such as "
            f"{first!r} and {last!r}; read them separately, or leave it out with `columns`"
        )
    return Dtype.categorical(joined, is_ordered)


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
