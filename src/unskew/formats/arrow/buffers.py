"""Arrays from buffers, since `pa.array` imports pandas, which takes longer than many a job."""

from collections.abc import Sequence
from itertools import accumulate
from struct import pack
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Numbers = NDArray[Any]


def bitmap(flags: Numbers) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def wrapped(values: Numbers, kind: Any = None, valid: Numbers | None = None) -> pa.Array:
    """Without a copy, if the values are contiguous and are not bools."""
    kind = pa.from_numpy_dtype(values.dtype) if kind is None else kind
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    buffer = bitmap(values) if values.dtype.kind == "b" else pa.py_buffer(data)
    validity = None if valid is None or valid.all() else bitmap(valid)
    return pa.Array.from_buffers(kind, len(values), [validity, buffer])


def numbers_of(array: pa.Array, dtype: Any) -> Numbers:
    """A view of an array of fixed width. Its nulls hold anything."""
    dtype = np.dtype(dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def text_array(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = pack(f"{len(texts) + 1}i", 0, *accumulate(map(len, encoded)))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def repeated_text(text: str, count: int) -> pa.Array:
    data = text.encode(errors="backslashreplace")
    offsets = np.arange(count + 1, dtype=np.int32) * len(data)
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(data * count))
