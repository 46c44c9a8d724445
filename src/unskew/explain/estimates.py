"""Estimates each key's share of the records, and the error of that estimate.

Neighbouring records are alike, so the unit of evidence is the block and not the record. The
variance of a share comes from the differences between neighbouring blocks. Those differences cannot
reveal a run of one key that fell between two blocks, so every error also includes the share of the
input that one block stands for.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unskew.explain.sampling import CountedBlock

Floats = NDArray[np.float64]
_STANDARD_ERRORS = 2  # for 95% confidence
_SURE_SHARE = 0.01


class KeyShare(NamedTuple):
    records: float
    share: float
    error: float


class _WeightedBlock(NamedTuple):
    keys: NDArray[np.int64]
    records: Floats  # Both these and the nulls are scaled up by the block's weight.
    nulls: float


class ShareEstimate:
    """Scales the counts of a sample up to the whole input.

    `seen[i]` is the number of sampled records that have `keys[i]`, and `sizes[i]` is the estimated
    number in the input.
    """

    def __init__(self, sample: Iterable[CountedBlock], is_exact: bool) -> None:
        self.is_exact = is_exact
        self._blocks: list[_WeightedBlock] = []
        self._nulls = keyless_lines = 0.0
        numbers: dict[bytes, int] = defaultdict(count().__next__)
        # The three rows hold each key's sampled records, its estimated records in the input, and
        # the number of blocks that had it.
        totals = np.zeros((3, 1024))
        for weight, counts in sample:
            found = chain.from_iterable(part.keys for part in counts)
            keys = np.fromiter(map(numbers.__getitem__, found), np.int64)
            seen = np.fromiter(chain.from_iterable(part.records for part in counts), np.float64)
            if len(numbers) > totals.shape[1]:
                totals = np.pad(totals, ((0, 0), (0, len(numbers))))
            np.add.at(totals[0], keys, seen)
            np.add.at(totals[1], keys, seen * weight)
            totals[2, keys] += 1
            nulls = weight * sum(part.nulls for part in counts)
            self._nulls += nulls
            keyless_lines += weight * sum(part.keyless_lines for part in counts)
            if not is_exact:
                self._blocks.append(_WeightedBlock(keys, seen * weight, nulls))
        self.keys = list(numbers)
        self.seen: Floats = totals[0, : len(numbers)]
        self.sizes: Floats = totals[1, : len(numbers)]
        self.records = float(self.sizes.sum())
        self.keyless_share = keyless_lines / (self.records or 1)
        # A light key that only one block had is a *stand-in*: its weighted size represents the many
        # similar keys that no block had, and is not the size of that key.
        is_light = self.seen < _SURE_SHARE * self.records
        self.is_stand_in = (totals[2, : len(numbers)] == 1) & is_light & (not is_exact)
        self._block_sizes = np.array([block.records.sum() for block in self._blocks])

    @property
    def blocks(self) -> int:
        return len(self._blocks)

    @property
    def block_share(self) -> float:
        """The largest share of the input that one block stands for."""
        return float(self._block_sizes.max(initial=0)) / (self.records or 1)

    def nulls(self) -> KeyShare:
        return self._share(self._nulls, np.array([block.nulls for block in self._blocks]))

    def hottest(self, most: int) -> list[tuple[bytes, KeyShare]]:
        """The `most` largest keys, with ties in key order. Stand-ins are left out."""
        known = np.flatnonzero(~self.is_stand_in)
        if len(known) > most:
            known = known[self.sizes[known] >= np.partition(self.sizes[known], -most)[-most]]
        by_key = np.array(sorted(known.tolist(), key=self.keys.__getitem__), np.int64)
        chosen = by_key[np.argsort(-self.sizes[by_key], kind="stable")[:most]]
        rows = np.full(len(self.keys), len(chosen))
        rows[chosen] = np.arange(len(chosen))
        by_block = np.zeros((len(chosen) + 1, self.blocks))
        for column, block in enumerate(self._blocks):
            by_block[:, column] = np.bincount(rows[block.keys], block.records, len(chosen) + 1)
        return [
            (self.keys[key], self._share(float(self.sizes[key]), by_block[row]))
            for row, key in enumerate(chosen)
        ]

    def _share(self, records: float, by_block: Floats) -> KeyShare:
        share = records / (self.records or 1)
        if self.is_exact:
            return KeyShare(records, share, 0.0)
        residuals = by_block - share * self._block_sizes
        variance = np.square(residuals - np.roll(residuals, 1)).sum() / 2
        spread = _STANDARD_ERRORS * float(np.sqrt(variance)) / self.records
        return KeyShare(records, share, min(1.0, spread + self.block_share))
