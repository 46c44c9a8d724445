"""Fills one Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from unskew.columns.exports import exported_schema, with_dictionaries
from unskew.formats.arrow.outputs import WriteBatch
from unskew.formats.arrow.schemas import conformed, is_text
from unskew.formats.parquet.files import Note, storable_type

# A column of many distinct values gives up its dictionary early, which halves the time to write it.
_DICTIONARY_BYTES = 1 << 17


@contextmanager
def writing(
    sink: pa.NativeFile, schema: pa.Schema, partition_by: tuple[str, ...], compression: str
) -> Iterator[WriteBatch]:
    """Leaves out the folders' columns: pandas refuses one that is in the files too."""
    kept = (f.with_type(storable_type(f.type)) for f in schema if f.name not in partition_by)
    # Parquet gives a dictionary back only if it is of text.
    shown = exported_schema(pa.schema(kept), is_text)
    metadata = (shown.metadata or {}) | Note(schema, partition_by).to_metadata()
    stored = pa.schema((field.remove_metadata() for field in shown), metadata)
    writer = pq.ParquetWriter(
        sink,
        stored,
        compression=compression,
        dictionary_pagesize_limit=_DICTIONARY_BYTES,
        write_page_checksum=True,
        write_page_index=False,  # `joining.py` would not move its offsets
    )
    try:
        yield lambda table: writer.write_table(conformed(with_dictionaries(table, shown), stored))
    except BaseException:
        with suppress(OSError, pa.ArrowException):
            writer.close()
        writer.is_open = False  # or it would try again when it is collected
        raise
    writer.close()


def can_store(kind: pa.DataType) -> bool:
    try:
        pq.ParquetWriter(pa.BufferOutputStream(), pa.schema({"x": storable_type(kind)})).close()
    except (pa.ArrowException, OSError):
        return False
    return True
