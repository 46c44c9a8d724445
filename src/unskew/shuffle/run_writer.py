"""Writes a run with its footer, and sums it up for the driver."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection
from itertools import accumulate, pairwise

from xxhash import xxh3_64_intdigest as checksum

from unskew.shuffle.blocks import BLOCK_SIZE, BlockWriter
from unskew.shuffle.packing import Packer
from unskew.shuffle.runs import INDEXED_SIZE, RunFile, SortedRun
from unskew.shuffle.stream import Stream

_PAGE_ROWS = 64
# An exact key gets up to this part of a summary's rows.
_EXACT_KEYS_SHARE = 16


class RunWriter:
    """Entries go in through `packer`, in the order of their positions.

    The index has at least about `resolution` rows, and the summary at most a few times as many.
    """

    def __init__(
        self,
        path: str,
        expected_cost: int,
        resolution: int,
        seed: tuple[int, ...] = (),
        block_size: int = BLOCK_SIZE,
    ) -> None:
        self.file, self._resolution, self._block_size = BlockWriter(path), resolution, block_size
        self._offset = checksum(repr(seed).encode()) / 2**64
        self._begin(expected_cost, resolution)

    def _begin(self, expected_cost: int, resolution: int) -> None:
        self._run = SortedRun(RunFile(self.file.path), [], [], [], [self.file.size], [0], [0])
        size = self._block_size
        self.packer = Packer(self._add_block, size, expected_cost, resolution, self._offset)

    def _add_block(
        self,
        block: bytes,
        first: bytes,
        key_length: int,
        tie: tuple[int, int],
        records: int,
        entries: int,
    ) -> None:
        self.file.write(block)
        run = self._run
        run.firsts.append(first[:INDEXED_SIZE])
        run.key_lengths.append(key_length)
        run.ties.append(tie)
        run.offsets.append(self.file.size)
        run.records.append(run.records[-1] + records)
        run.entries.append(run.entries[-1] + entries)

    def finish(self) -> SortedRun:
        self.packer.end_block()
        del self.packer  # it refers back to us, and the cycle would keep its buffers
        run, file = self._run, self.file
        starts, offsets = range(0, len(run.firsts), _PAGE_ROWS), [file.size]
        for start in starts:
            file.write(run.blocks(start, start + _PAGE_ROWS).packed())
            offsets.append(file.size)
        file.write(run.thinned(starts)._replace(offsets=offsets).packed())
        file.flush()
        return run._replace(file=RunFile(file.path, (offsets[0], offsets[-1], file.size)))

    def append_run(self, stream: Stream) -> RunFile:
        """Writes a further, small run behind the finished one, so that one file holds both."""
        self._begin(BLOCK_SIZE, 1)
        self.packer.copy(stream, keeps_entries=True)
        return self.finish().file

    def summary(self, run: SortedRun, exact_keys: Collection[bytes] = ()) -> SortedRun:
        return summary_of(run, self._resolution, self._offset, exact_keys)


def summary_of(
    run: SortedRun, resolution: int, offset: float, exact_keys: Collection[bytes] = ()
) -> SortedRun:
    """Quantiles of its cost, and the ends of `exact_keys` and of each key as heavy as a quantile.

    The first quantile is short by `offset`, so that runs with the same keys offer different cuts.
    Each later row has the position of its middle block, or all cuts would fall early.
    """
    if len(run.firsts) <= 2 * resolution:
        return run
    costs = run.block_costs()
    totals, stride = [0, *accumulate(costs)], sum(costs) / resolution
    rows = {0, *(bisect_left(totals, (number + offset) * stride) for number in range(resolution))}
    keys = [first[:length] for first, length in zip(run.firsts, run.key_lengths, strict=True)]
    key_costs = Counter[bytes]()
    for key, cost in zip(keys, costs, strict=True):
        key_costs[key] += cost
    for key in {*exact_keys, *(key for key, cost in key_costs.items() if cost >= stride)}:
        first, stop = bisect_left(keys, key), bisect_left(keys, key + b"\0")
        rows.update((first, stop - 1, stop) if first < stop else ())
    for key in exact_keys:  # which cost more than their bytes tell
        first, stop = bisect_left(keys, key), bisect_left(keys, key + b"\0")
        rows.update(range(first, stop, (stop - first) * _EXACT_KEYS_SHARE // resolution + 1))
    starts = sorted(row for row in rows if row < len(keys))
    middles = run.thinned([0, *((a + b - 1) // 2 for a, b in pairwise([*starts[1:], len(keys)]))])
    return run.thinned(starts)._replace(
        firsts=middles.firsts, key_lengths=middles.key_lengths, ties=middles.ties
    )
