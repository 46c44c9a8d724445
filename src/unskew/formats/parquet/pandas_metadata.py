"""What pandas and Polars leave in a Parquet file besides its values: an index, and categories."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from unskew.columns.categories import joined_categories
from unskew.columns.dtypes import Dtype, DtypeKind, pandas_metadata, stored_kinds
from unskew.formats.arrow.schemas import plain_type

_UNNAMED = ("__index_level_", "__null_dask_index__")


class Numbering(NamedTuple):
    """A column that counts the file's rows. pandas stores a `RangeIndex` in the footer alone."""

    start: int
    step: int


def index_names(schema: pa.Schema) -> dict[str, str | None]:
    """For each level that has no name, its column's, or None if it only numbers the rows."""
    stored = pandas_metadata(schema).get("index_columns") or ()
    levels = [(level, name) for level, name in enumerate(stored) if name in schema.names]
    names: dict[str, str | None] = {n: None for _, n in levels if n.startswith(_UNNAMED)}
    labels = [
        (level, name)
        for level, name in levels
        if name in names and not types.is_integer(plain_type(schema.field(name).type))
    ]
    for level, name in labels:
        choices = ["index"] * (len(labels) == 1) + [f"level_{level}", name]
        names[name] = next((choice for choice in choices if choice not in schema.names), name)
    return names


def named_ranges(schema: pa.Schema, rows: int) -> dict[str, Numbering]:
    ranges = {}
    for level in pandas_metadata(schema).get("index_columns") or ():
        match level:
            case {"name": name, "start": int(start), "stop": int(stop), "step": int(step)} if step:
                # Other tools copy the metadata along when they drop rows.
                is_current = len(range(start, stop, step)) == rows
                if name is not None and str(name) not in schema.names and is_current:
                    ranges[str(name)] = Numbering(start, step)
    return ranges


def stored_dtypes(parquet: pq.ParquetFile) -> dict[str, Dtype]:
    dtypes = {}
    for name, kind in stored_kinds(parquet.schema_arrow).items():
        if kind not in (DtypeKind.CATEGORY, DtypeKind.ORDERED):
            dtypes[name] = Dtype(kind)
        elif lists := _dictionaries(parquet, name):
            # As in pandas, categories come in the order in which the row groups have them.
            categories = joined_categories(lists, is_ordered=False)
            dtypes[name] = Dtype.categorical(categories, kind == DtypeKind.ORDERED)
    return dtypes


def _dictionaries(parquet: pq.ParquetFile, name: str) -> list[pa.Array]:
    """A row group's first row comes with its whole dictionary."""
    leaf, lists = parquet.reader.column_paths.index([name]), list[pa.Array]()
    for number in range(parquet.metadata.num_row_groups):
        chunk = parquet.metadata.row_group(number).column(leaf)
        rows = 1 if chunk.has_dictionary_page else max(1, chunk.num_values)
        for batch in parquet.reader.iter_batches(rows, [number], [leaf], use_threads=False):
            values = batch.column(0).dictionary.drop_null()
            lists += [] if lists and values.equals(lists[-1]) else [values]
            if chunk.has_dictionary_page:
                break
    return lists
