"""The loop that a user of Polars or DuckDB writes over each user's list of times."""

from itertools import pairwise

import numpy as np
import pyarrow as pa


def visits(lists: pa.Array) -> pa.Array:
    """It goes by the arrays' buffers, since Arrow's conversions would import pandas."""
    times = np.frombuffer(lists.values.buffers()[1], np.int64)
    offsets = np.frombuffer(lists.buffers()[1], f"i{lists.offsets.type.byte_width}")
    bounds = pairwise(offsets[lists.offset :][: len(lists) + 1].tolist())
    groups = (times[start:stop] for start, stop in bounds)
    counts = np.array([1 + np.count_nonzero(np.diff(np.sort(ts)) > 1800) for ts in groups])
    return pa.Array.from_buffers(pa.int64(), len(counts), [None, pa.py_buffer(counts)])
