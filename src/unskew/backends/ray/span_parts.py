"""Where a span's bytes lie in one node's runs, in the order in which its merge will need them.

The node that has the runs works this out from their indexes, so a peer need not read those first.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from unskew.errors import StorageError
from unskew.scratch_paths import Extent
from unskew.shuffle.cuts import Cut
from unskew.shuffle.runs import Page, RunSlice, SortedRun, read_page

PART_SIZE = 1 << 18
# Each extent costs some system calls on both nodes.
_LEAST_EXTENT = 1 << 15
AT_START = Cut(b"")

# Every span of a shuffle comes to the same footers. A page takes about 16 KB.
read_cached_page = lru_cache(2048)(read_page)

# How a task reads a slice: as it merges, a whole key at a time, or before anything else.
Reading = Literal["merged", "by key", "first"]
Slices = list[tuple[RunSlice, Reading]]


class Part(NamedTuple):
    needed_at: Cut  # a merge that stops here reads none of it
    extents: list[Extent]

    @property
    def size(self) -> int:
        return sum(extent.size for extent in self.extents)


class SpanParts(NamedTuple):
    first: list[Extent]  # the indexes, and the first blocks of each run
    later: list[Part]
    size: int  # of all the blocks


def parts_of(
    slices: Slices,
    moved: Mapping[str, str],
    first_size: float = math.inf,
    largest_first_size: float = math.inf,
) -> SpanParts:
    """The first blocks come to about `first_size`, or more if each run needs some.

    A run that was replayed is read where it has `moved` to, but keeps its first name.
    """

    def read(path: str, start: int, stop: int) -> Page:
        return read_cached_page(moved.get(path, path), start, stop)

    first, runs = list[Extent](), list[tuple[SortedRun, Reading]]()
    for each, reading in slices:
        path, (footer, directory, end) = each.file.path, each.file.footer
        try:
            pages, run = each.locate(read)
        except StorageError:
            # The file is then found to be lost, or else the worker meets the damage.
            first.append(Extent(path, footer, end))
        else:
            first += pages, Extent(path, directory, end)
            runs.append((run, reading))
    size = sum(run.size for run, _ in runs)
    # A second call would cost more than a little more in this one.
    if size <= min(1.5 * first_size, largest_first_size):
        first += (Extent(run.path, run.offsets[0], run.offsets[-1]) for run, _ in runs)
        return SpanParts(coalesced(first), [], size)
    later, taken = list[Part](), 0
    for part in _parts(runs, size):
        is_due = taken < first_size or part.needed_at == AT_START
        if is_due and not later and (taken := taken + part.size) <= largest_first_size:
            first += part.extents
        else:
            later.append(part)
    return SpanParts(coalesced(first), later, size)


def _parts(runs: list[tuple[SortedRun, Reading]], size: int) -> Iterator[Part]:
    needs = sorted(
        need
        for run, reading in runs
        for need in _needs(run, reading, max(_LEAST_EXTENT, run.size * PART_SIZE // size))
    )
    start = taken = 0
    for stop, (_, extent) in enumerate(needs, 1):
        taken += extent.size
        if taken >= PART_SIZE or stop == len(needs):
            yield Part(needs[start][0], coalesced(extent for _, extent in needs[start:stop]))
            start, taken = stop, 0


def _needs(run: SortedRun, reading: Reading, extent_size: int) -> Iterator[tuple[Cut, Extent]]:
    offsets, blocks, start = run.offsets, len(run.firsts), 0
    while start < blocks:
        stop = min(blocks, bisect_left(offsets, offsets[start] + extent_size, start))
        # A merge reads a block as soon as it has used up the one before.
        cut = AT_START if start == 0 or reading == "first" else run.cut_before(start - 1)
        extent = Extent(run.path, offsets[start], offsets[stop])
        yield Cut(cut.position) if reading == "by key" else cut, extent
        start = stop


def coalesced(extents: Iterable[Extent]) -> list[Extent]:
    """With those that touch or overlap as one, and without empty ones."""
    result: list[Extent] = []
    for extent in sorted(extents):
        path, start, stop = extent
        if result and (last := result[-1]).path == path and start <= last.start + last.size:
            result[-1] = Extent(path, last.start, max(last.stop or 0, stop or 0))
        elif start != stop:
            result.append(extent)
    return result
