"""Chooses the blocks of a sample, and reads them.

    input     |..#.....|......#.|#.......|....#...|     one random block from each equal interval

The sample therefore covers the whole input, however its records are ordered. A source that cannot
seek, such as a gzip file, is *scanned*: it is decoded from its start, and its blocks are counted
as they go by. If scanning all such sources would cost too much, some are drawn at random, and each
of those counts as one block.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain
from random import Random
from typing import NamedTuple

from unskew.explain.key_counts import KeyCounts
from unskew.explain.sources import DelimitedSource, SampleSource, TextSource, can_seek
from unskew.storage.concurrency import concurrent_map

SMALLEST_SAMPLE_SIZE, DEFAULT_SAMPLE_SIZE = 16 << 10, 16 << 20
_BLOCK_SIZES = 1 << 8, 1 << 14
_BLOCKS = 1024
# Each block of an object store costs a request, so those blocks are fewer and larger.
_STORE_FACTOR = 4
# Decoding is much cheaper than counting, so scans may cover this many times the sample's size.
_SCAN_FACTOR = 32
# With fewer drawn sources, the differences between them would say too little about the error.
_LEAST_DRAWS, _MOST_DRAWS = 32, 256
_MOST_LOCAL_SCANS = 4096
_LEAST_BLOCKS_OF_SOURCE = 4


class CountedBlock(NamedTuple):
    """Each record of the block stands for `weight` records of the input."""

    weight: float
    counts: list[KeyCounts]


class BlockSample:
    """A sample of about `size` bytes. An input of up to twice that size is read whole."""

    def __init__(
        self, sources: Sequence[SampleSource], size: float, seed: int, in_store: bool
    ) -> None:
        self._sources, self._size, self._seed, self._in_store = sources, size, seed, in_store
        total = sum(source.cost for source in sources)
        self.is_exact = total <= 2 * size
        self._step = 1 if self.is_exact else total / size
        width = min(max(size / _BLOCKS, _BLOCK_SIZES[0]), _BLOCK_SIZES[1])
        self._width = int(width) * (_STORE_FACTOR if in_store else 1)
        unseekable = [source for source in sources if not can_seek(source)]
        self._scanned = (
            [(source, 1.0) for source in unseekable]
            if self.is_exact
            else self._draw_sources(unseekable)
        )
        # How many sources cannot seek, and how many of those are scanned.
        self.unseekable_count, self.scanned_count = len(unseekable), len(self._scanned)
        self.scanned_bytes = sum(source.cost for source, _ in self._scanned)

    def blocks(self) -> Iterator[CountedBlock]:
        if self.is_exact:
            chunks = (chunk for source in self._sources for chunk in source.chunks())
            return (CountedBlock(1, [chunk.count_keys(0, math.inf)]) for chunk in chunks)
        reads = [*self._seeking_reads()]
        reads += [partial(self._scan, index, *drawn) for index, drawn in enumerate(self._scanned)]
        return chain.from_iterable(concurrent_map(lambda read: read(), reads, self._in_store))

    def _seeking_reads(self) -> Iterator[Callable[[], list[CountedBlock]]]:
        sources = [source for source in self._sources if can_seek(source)]
        starts = [0, *accumulate(int(source.cost) for source in sources)]
        step = round(self._step)
        for start, stop in _random_blocks(
            self._width, step, starts[-1], Random(f"{self._seed} windows")
        ):
            if start >= starts[-1]:
                return
            yield partial(_read_block, sources, starts, start, stop, step)

    def _draw_sources(self, sources: Sequence[SampleSource]) -> list[tuple[SampleSource, float]]:
        """Chooses the sources to scan, each with the number of similar sources that it stands for.

        A source's chance of being drawn is in proportion to its size.
        """
        total, scale = (
            sum(source.cost for source in sources),
            max(1, self._size / DEFAULT_SAMPLE_SIZE),
        )
        affordable = len(sources) * _SCAN_FACTOR * self._size / max(1, total)
        draws = int(min(max(affordable, _LEAST_DRAWS * scale), _MOST_DRAWS * scale))
        # Scan every source if that is cheap. A file that holds only one key compresses so well that
        # a draw by size would seldom choose it.
        is_cheap = not self._in_store and len(sources) <= min(affordable, _MOST_LOCAL_SCANS)
        if is_cheap or len(sources) <= draws:
            return [(source, 1) for source in sources]
        interval, random = total / draws, Random(f"{self._seed} sources")
        weights = {index: 1.0 for index, source in enumerate(sources) if source.cost >= interval}
        small = [index for index in range(len(sources)) if index not in weights]
        ends = list(accumulate(sources[index].cost for index in small))
        draws = math.ceil(ends[-1] / interval)
        interval = ends[-1] / draws
        points = ((number + random.random()) * interval for number in range(draws))
        hits = Counter(small[min(bisect_right(ends, at), len(small) - 1)] for at in points)
        weights |= {index: times * interval / sources[index].cost for index, times in hits.items()}
        return [(sources[index], weights[index]) for index in sorted(weights)]

    def _scan(self, index: int, source: SampleSource, weight: float) -> list[CountedBlock]:
        step = max(1, round(self._step / weight))
        width = max(1, min(self._width, int(source.cost / step / _LEAST_BLOCKS_OF_SOURCE)))
        ranges = _random_blocks(width, step, source.cost, Random(f"{self._seed} {index}"))
        (start, stop), blocks = next(ranges), [list[KeyCounts]()]
        for chunk in source.chunks():
            while start < chunk.end:
                blocks[-1].append(chunk.count_keys(start, stop))
                if stop > chunk.end:
                    break
                start, stop = next(ranges)
                blocks.append([])
        if weight != 1:
            blocks = [list(chain.from_iterable(blocks))]
        return [CountedBlock(weight * step, counts) for counts in blocks if counts]


def _random_blocks(
    width: int, step: int, expected: float, random: Random
) -> Iterator[tuple[int, int]]:
    """Yields the offsets of one random block out of every `step` blocks, without end.

    The blocks widen if a file decompresses to more than the `expected` size.
    """
    base = 0
    while True:
        block_width = width * max(1, int(base / max(1, expected)))
        start = base + random.randrange(step) * block_width
        yield start, start + block_width
        base += step * block_width


def _read_block(
    sources: Sequence[TextSource | DelimitedSource],
    starts: Sequence[int],
    start: int,
    stop: int,
    weight: float,
) -> list[CountedBlock]:
    """The offsets continue from one source to the next, so one block may cover several files."""
    counts = []
    for index in range(bisect_right(starts, start) - 1, len(sources)):
        base, end = starts[index], starts[index + 1]
        if base >= stop:
            break
        counts += sources[index].between(max(start, base) - base, min(stop, end) - base)
    return [CountedBlock(weight, counts)]
