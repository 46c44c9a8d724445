"""Divides a file whose records can be found only by reading it from its start.

One task does the reading. It announces each range as soon as that is complete, so that other
tasks can start on it. What had to be unpacked goes to a scratch file for each range.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from unskew.errors import storage_errors

_SMALLEST_UNPACKED = 1 << 12


class ScannedBlock(NamedTuple):
    """Whole records, with their offset in the unpacked file."""

    offset: int
    data: bytes | bytearray
    # The first offset, from a given one on, where a record starts or the block ends.
    next_start: Callable[[int], int]


class DividedRange(NamedTuple):
    start: int
    stop: int
    unpacked: str | None  # the scratch file with its bytes


def divide_blocks(
    blocks: Iterable[ScannedBlock], new_path: Callable[[], str] | None, largest: int, workers: int
) -> Iterator[DividedRange]:
    """Without `new_path` nothing is copied, since the ranges can be read from the file itself."""
    current = None
    for offset, data, next_start in blocks:
        at = offset
        while at < offset + len(data):
            if current is None:
                current = DividedRange(at, at, new_path() if new_path else None)
            size = _unpacked_size(current.start, largest, workers) if new_path else largest
            stop = next_start(max(at + 1, current.start + size))
            if current.unpacked is not None:
                with storage_errors(current.unpacked), open(current.unpacked, "ab") as scratch:
                    scratch.write(memoryview(data)[at - offset : stop - offset])
            at, current = stop, current._replace(stop=stop)
            if stop - current.start >= size:
                yield current
                current = None
    if current is not None:
        yield current


def _unpacked_size(start: int, largest: int, workers: int) -> int:
    """Of the range at `start`. The total is not known, so ranges grow with what has been seen."""
    return min(largest, max(_SMALLEST_UNPACKED, start // workers // 2))
