"""Brings together the rows of each `column=value` folder, in bounded memory and one open file.

Each batch is sorted by folder and spilled. Then the folders are read back one at a time, so each
gets one part with full row groups, however many folders there are and however their rows are mixed.
"""

import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unskew.errors import storage_errors
from unskew.formats.arrow.buffers import numbers_of, wrapped
from unskew.formats.arrow.partition_folders import folder_name
from unskew.formats.arrow.text_casts import as_text

Folders = Iterable[tuple[str, Iterable[pa.Table]]]


@contextmanager
def by_folder(
    batches: Iterator[pa.Table],
    schema: pa.Schema,
    partition_by: Sequence[str],
    new_path: Callable[[], str],
) -> Iterator[Folders]:
    """Each folder with its rows, in their order."""
    with ExitStack() as cleanup:
        spill = _FolderSpill(new_path(), schema)
        cleanup.callback(spill.remove)
        for batch in batches:
            spill.add(_divided(batch, partition_by))
            del batch  # before the next is gathered
        yield spill.folders()


class _FolderSpill:
    def __init__(self, path: str, schema: pa.Schema) -> None:
        self._path, self._schema = path, schema
        # For each folder, the start and the size of each of its batches.
        self._extents: dict[str, array[int]] = defaultdict(lambda: array("q"))
        with storage_errors(path):
            self._file = open(path, "w+b")  # noqa: SIM115

    def add(self, tables: Iterable[tuple[str, pa.Table]]) -> None:
        with storage_errors(self._path):
            for folder, table in tables:
                for batch in table.to_batches():
                    start = self._file.tell()
                    self._extents[folder].extend((start, self._file.write(batch.serialize())))

    def folders(self) -> Folders:
        return ((folder, self._read(extents)) for folder, extents in self._extents.items())

    def _read(self, extents: Sequence[int]) -> Iterator[pa.Table]:
        for start, size in zip(extents[::2], extents[1::2], strict=True):
            with storage_errors(self._path):
                self._file.seek(start)
                batch = pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), self._schema)
            yield pa.Table.from_batches([batch])

    def remove(self) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            os.unlink(self._path)


def _divided(table: pa.Table, partition_by: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
    keys = [as_text(table[name].combine_chunks(), name) for name in partition_by]
    codes = _codes(keys)
    order = np.argsort(codes, kind="stable")
    counts = np.bincount(codes)
    starts = np.cumsum(counts) - counts
    values = zip(*(key.take(wrapped(order[starts])).to_pylist() for key in keys), strict=True)
    if len(counts) > 1:
        table = table.take(wrapped(order))
    for texts, start, count in zip(values, starts.tolist(), counts.tolist(), strict=True):
        yield "/".join(map(folder_name, partition_by, texts)), table.slice(start, count)


def _codes(keys: Sequence[pa.Array]) -> NDArray[np.integer]:
    """A number for each row, from zero with no gaps, that is equal where all the keys are."""
    codes, distinct = np.zeros(len(keys[0]), np.int64), 1
    for key in keys:
        encoded = key.dictionary_encode(null_encoding="encode")
        key_codes = numbers_of(encoded.indices, np.int32)
        if distinct > 1:
            pairs = codes * len(encoded.dictionary) + key_codes
            encoded = wrapped(pairs).dictionary_encode()
            key_codes = numbers_of(encoded.indices, np.int32)
        codes, distinct = key_codes.astype(np.int64), len(encoded.dictionary)
    # NumPy sorts narrow integers by radix.
    return codes.astype(np.uint16) if distinct <= 1 << 16 else codes
