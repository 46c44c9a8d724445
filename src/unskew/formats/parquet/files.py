"""Opens one Parquet file, and reads and writes the note that our own parts carry.

The note is JSON under the key `unskew` of a part's key-value metadata:

    {"version": 1, "schema": <the whole table's, as Arrow IPC in base 64>, "partition_by": [...]}

It restores what the file cannot tell: the types and order of the columns that became folders, the
types that Parquet lacks, and the dtypes in the fields' metadata, which a note may be without.
Without a note, or with a later version, a part reads as any other file.
"""

import json
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, cast

import pyarrow as pa
import pyarrow.parquet as pq

from unskew.columns.dtypes import Dtype, DtypeKind, dtype_of, field_of
from unskew.errors import InputError, bad_file
from unskew.storage.compression import UNSEEN
from unskew.storage.input_files import InputFile, is_system_failure, open_input

if TYPE_CHECKING:
    from unskew.storage.object_reader import ObjectReader

_NOTE_KEY = b"unskew"
_NOTE_VERSION = 1
# A file that said it holds objects could run any code. Unordered categories may be many, and may
# include values that the job took out.
_UNNOTED = (DtypeKind.OBJECT, DtypeKind.CATEGORY, DtypeKind.BLANK, DtypeKind.FLOAT)
_NO_FIELD = "_empty", pa.null()
READER_OPTIONS = {
    "arrow_extensions_enabled": True,
    "pre_buffer": False,
    # Spark's times are in microseconds, and its year 9999 overflows nanoseconds.
    "coerce_int96_timestamp_unit": "us",
    "page_checksum_verification": True,
}


class Note(NamedTuple):
    schema: pa.Schema
    partition_by: tuple[str, ...]

    def dtypes(self) -> dict[str, Dtype]:
        found = ((field.name, dtype_of(field)) for field in self.schema)
        return {name: dtype for name, dtype in found if dtype and dtype.kind not in _UNNOTED}

    def to_metadata(self) -> dict[bytes, str]:
        dtypes = self.dtypes()
        kept = pa.schema(
            field_of(field.name, field.type, dtypes.get(field.name)) for field in self.schema
        )
        schema = b2a_base64(kept.serialize(), newline=False).decode()
        fields = {"version": _NOTE_VERSION, "schema": schema, "partition_by": self.partition_by}
        return {_NOTE_KEY: json.dumps(fields)}


def storable_type(kind: pa.DataType) -> pa.DataType:
    """Parquet has no empty struct, and Arrow cannot read back a null list of fixed size."""
    if pa.types.is_struct(kind):
        fields = [(field.name, storable_type(field.type)) for field in kind]
        return pa.struct(fields or [_NO_FIELD])
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(storable_type(kind.value_type))
    if pa.types.is_large_list(kind):
        return pa.large_list(storable_type(kind.value_type))
    if pa.types.is_map(kind):
        return pa.map_(storable_type(kind.key_type), storable_type(kind.item_type))
    if isinstance(kind, pa.FixedShapeTensorType):
        return storable_type(kind.storage_type)
    return kind


def read_note(stored: pa.Schema) -> Note | None:
    try:
        fields = json.loads((stored.metadata or {})[_NOTE_KEY])
        if fields["version"] != _NOTE_VERSION:
            return None
        schema = pa.ipc.read_schema(pa.py_buffer(a2b_base64(fields["schema"])))
        note = Note(schema, tuple(fields["partition_by"]))
        for dtype in note.dtypes().values():
            if dtype.is_categorical:
                dtype.categories_as()  # which fails if they are damaged
    except (KeyError, TypeError, ValueError, OSError, StopIteration):
        return None
    # Other tools copy metadata along when they change a table.
    is_current = [name for name in schema.names if name not in note.partition_by] == stored.names
    return note if is_current else None


@contextmanager
def opened(
    file: InputFile,
    buffer_size: int = 0,
    announce: "Callable[[pq.ParquetFile, ObjectReader], None] | None" = None,
) -> Iterator[pq.ParquetFile]:
    """What Arrow raises inside the block is taken for damage, unless the system has failed.

    `announce` tells the reader of an object in a store which of its bytes will be wanted.
    """
    if file.codec not in (None, UNSEEN):
        message = f"{file.name!r} is a {file.codec} file, not Parquet; unpack it first"
        raise bad_file(file.name, message)
    with open_input(file) as checked:
        is_local = file.store is None
        try:
            with pa.OSFile(file.path) if is_local else pa.PythonFile(checked, "r") as source:
                parquet = pq.ParquetFile(source, buffer_size=buffer_size, **READER_OPTIONS)
                if announce is not None and not is_local:
                    announce(parquet, cast("ObjectReader", checked))
                yield parquet
        except (pa.ArrowException, OSError, UnicodeError) as error:
            with open_input(file) as again:  # which refuses a file that has changed
                if is_system_failure(error):
                    raise
                if again.read(3) != b"PAR":
                    raise bad_file(file.name, f"{file.name!r} is not a Parquet file") from None
            raise damaged(file, str(error).strip()) from None


def damaged(file: InputFile, sign: str) -> InputError:
    message = f"{file.name!r} is a truncated, damaged or unsupported Parquet file: {sign}"
    return bad_file(file.name, message)
