"""Chooses the blocks of a sample, and reads them.

    input     |..#.....|......#.|#.......|....#...|     one block, by lot, from each equal stretch

So no stretch of the input goes unseen, however it is ordered. A source that cannot be entered
midway is unpacked from its start, and the same blocks are picked as they pass. Where that would be
too much, such sources are themselves drawn by lot, and each then counts as one block.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain
from random import Random
from typing import NamedTuple

from unskew.explain.counting import Counts
from unskew.explain.sources import DelimitedSource, SampleSource, TextSource, can_seek
from unskew.storage.concurrency import overlapped

LEAST_SIZE, USUAL_SIZE = 16 << 10, 16 << 20
_BLOCK_SIZES = 1 << 8, 1 << 14
_BLOCKS = 1024
# Each block of an object is a request, so those are fewer and larger.
_STORE_FACTOR = 4
# Unpacking is so much cheaper than counting that this many times the sample may be passed over.
_PASSED_FACTOR = 32
# With fewer, their differences would say too little about the error.
_LEAST_DRAWS, _MOST_DRAWS = 32, 256
_MOST_LOCAL_PASSES = 4096
_LEAST_BLOCKS_OF_SOURCE = 4


class Sampled(NamedTuple):
    """One block. Each of its records stands for `weight` records of the input."""

    weight: float
    counts: list[Counts]


class Sample:
    def __init__(
        self, sources: Sequence[SampleSource], size: float, seed: int, in_store: bool
    ) -> None:
        """It has about `size` bytes, or is the whole input if that has up to twice as many."""
        self._sources, self._size, self._seed, self._in_store = sources, size, seed, in_store
        total = sum(source.cost for source in sources)
        self.is_exact = total <= 2 * size
        self._step = 1 if self.is_exact else total / size
        width = min(max(size / _BLOCKS, _BLOCK_SIZES[0]), _BLOCK_SIZES[1])
        self._width = int(width) * (_STORE_FACTOR if in_store else 1)
        closed = [source for source in sources if not can_seek(source)]
        self._passed = [(own, 1.0) for own in closed] if self.is_exact else self._drawn(closed)
        # Of the sources that cannot be entered midway: all, and those that it goes through.
        self.closed, self.passed = len(closed), len(self._passed)
        self.passed_size = sum(source.cost for source, _ in self._passed)

    def blocks(self) -> Iterator[Sampled]:
        if self.is_exact:
            chunks = (chunk for source in self._sources for chunk in source.chunks())
            return (Sampled(1, [chunk.counted(0, math.inf)]) for chunk in chunks)
        reads = [*self._windows()]
        reads += [partial(self._pass, place, *own) for place, own in enumerate(self._passed)]
        return chain.from_iterable(overlapped(lambda read: read(), reads, self._in_store))

    def _windows(self) -> Iterator[Callable[[], list[Sampled]]]:
        sources = [source for source in self._sources if can_seek(source)]
        starts = [0, *accumulate(int(source.cost) for source in sources)]
        step = round(self._step)
        for start, stop in _lots(self._width, step, starts[-1], Random(f"{self._seed} windows")):
            if start >= starts[-1]:
                return
            yield partial(_window, sources, starts, start, stop, step)

    def _drawn(self, sources: Sequence[SampleSource]) -> list[tuple[SampleSource, float]]:
        """Some of them, each with how many like it it stands for. Large ones are more likely."""
        total, scale = sum(source.cost for source in sources), max(1, self._size / USUAL_SIZE)
        affordable = len(sources) * _PASSED_FACTOR * self._size / max(1, total)
        draws = int(min(max(affordable, _LEAST_DRAWS * scale), _MOST_DRAWS * scale))
        # A file of one key packs so small that a lot would seldom fall on it.
        is_cheap = not self._in_store and len(sources) <= min(affordable, _MOST_LOCAL_PASSES)
        if is_cheap or len(sources) <= draws:
            return [(source, 1) for source in sources]
        stretch, random = total / draws, Random(f"{self._seed} sources")
        weights = {place: 1.0 for place, source in enumerate(sources) if source.cost >= stretch}
        small = [place for place in range(len(sources)) if place not in weights]
        ends = list(accumulate(sources[place].cost for place in small))
        draws = math.ceil(ends[-1] / stretch)
        stretch = ends[-1] / draws
        points = ((number + random.random()) * stretch for number in range(draws))
        hits = Counter(small[min(bisect_right(ends, at), len(small) - 1)] for at in points)
        weights |= {place: times * stretch / sources[place].cost for place, times in hits.items()}
        return [(sources[place], weights[place]) for place in sorted(weights)]

    def _pass(self, place: int, source: SampleSource, weight: float) -> list[Sampled]:
        step = max(1, round(self._step / weight))
        width = max(1, min(self._width, int(source.cost / step / _LEAST_BLOCKS_OF_SOURCE)))
        lots = _lots(width, step, source.cost, Random(f"{self._seed} {place}"))
        (start, stop), blocks = next(lots), [list[Counts]()]
        for chunk in source.chunks():
            while start < chunk.end:
                blocks[-1].append(chunk.counted(start, stop))
                if stop > chunk.end:
                    break
                start, stop = next(lots)
                blocks.append([])
        if weight != 1:
            blocks = [list(chain.from_iterable(blocks))]
        return [Sampled(weight * step, counts) for counts in blocks if counts]


def _lots(width: int, step: int, expected: float, random: Random) -> Iterator[tuple[int, int]]:
    """One block of each `step`. They widen if a file unpacks to more than was `expected`."""
    base = 0
    while True:
        own = width * max(1, int(base / max(1, expected)))
        start = base + random.randrange(step) * own
        yield start, start + own
        base += step * own


def _window(
    sources: Sequence[TextSource | DelimitedSource],
    starts: Sequence[int],
    start: int,
    stop: int,
    weight: float,
) -> list[Sampled]:
    """The offsets run on from one source to the next, so small files share a block."""
    counts = []
    for place in range(bisect_right(starts, start) - 1, len(sources)):
        base, end = starts[place], starts[place + 1]
        if base >= stop:
            break
        counts += sources[place].between(max(start, base) - base, min(stop, end) - base)
    return [Sampled(weight, counts)]
