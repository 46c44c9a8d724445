"""The keys' shares, and how far a sample that was taken in blocks can be trusted with them.

Neighbouring records are alike, so the unit of evidence is the block and not the record. The
variance of a share comes from the differences between neighbouring blocks. Those cannot show a run
of one key that fell between two blocks, so every error also has what one block stands for.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unskew.explain.sampling import Sampled

Floats = NDArray[np.float64]
_STANDARD_ERRORS = 2  # for 95%
_SURE_SHARE = 0.01


class Share(NamedTuple):
    records: float
    share: float
    error: float


class _Block(NamedTuple):
    keys: NDArray[np.int64]
    records: Floats  # weighted, as are the nulls
    nulls: float


class Estimate:
    def __init__(self, sample: Iterable[Sampled], is_exact: bool) -> None:
        self.is_exact = is_exact
        self._blocks: list[_Block] = []
        self._nulls = misfits = 0.0
        numbers: dict[bytes, int] = defaultdict(count().__next__)
        # For each key: its records in the sample and in the input, and the blocks that had it.
        totals = np.zeros((3, 1024))
        for weight, counts in sample:
            found = chain.from_iterable(own.keys for own in counts)
            keys = np.fromiter(map(numbers.__getitem__, found), np.int64)
            seen = np.fromiter(chain.from_iterable(own.records for own in counts), np.float64)
            if len(numbers) > totals.shape[1]:
                totals = np.pad(totals, ((0, 0), (0, len(numbers))))
            np.add.at(totals[0], keys, seen)
            np.add.at(totals[1], keys, seen * weight)
            totals[2, keys] += 1
            nulls = weight * sum(own.nulls for own in counts)
            self._nulls += nulls
            misfits += weight * sum(own.misfits for own in counts)
            if not is_exact:
                self._blocks.append(_Block(keys, seen * weight, nulls))
        self.keys = list(numbers)
        self.seen: Floats = totals[0, : len(numbers)]
        self.sizes: Floats = totals[1, : len(numbers)]
        self.records = float(self.sizes.sum())
        self.misfit_share = misfits / (self.records or 1)
        # A key that one block alone had stands for the many like it that no block had, unless the
        # records that were counted are enough to make it hot.
        is_light = self.seen < _SURE_SHARE * self.records
        self.is_stand_in = (totals[2, : len(numbers)] == 1) & is_light & (not is_exact)
        self._block_sizes = np.array([block.records.sum() for block in self._blocks])

    @property
    def blocks(self) -> int:
        return len(self._blocks)

    @property
    def block_share(self) -> float:
        """The most of the input that one block stands for."""
        return float(self._block_sizes.max(initial=0)) / (self.records or 1)

    def nulls(self) -> Share:
        return self._share(self._nulls, np.array([block.nulls for block in self._blocks]))

    def hottest(self, most: int) -> list[tuple[bytes, Share]]:
        """Ties go by key. Stand-ins are left out, since their shares are only their block's."""
        known = np.flatnonzero(~self.is_stand_in)
        if len(known) > most:
            known = known[self.sizes[known] >= np.partition(self.sizes[known], -most)[-most]]
        by_key = np.array(sorted(known.tolist(), key=self.keys.__getitem__), np.int64)
        chosen = by_key[np.argsort(-self.sizes[by_key], kind="stable")[:most]]
        rows = np.full(len(self.keys), len(chosen))
        rows[chosen] = np.arange(len(chosen))
        by_block = np.zeros((len(chosen) + 1, self.blocks))
        for place, block in enumerate(self._blocks):
            by_block[:, place] = np.bincount(rows[block.keys], block.records, len(chosen) + 1)
        return [
            (self.keys[key], self._share(float(self.sizes[key]), by_block[row]))
            for row, key in enumerate(chosen)
        ]

    def _share(self, records: float, by_block: Floats) -> Share:
        share = records / (self.records or 1)
        if self.is_exact:
            return Share(records, share, 0.0)
        residuals = by_block - share * self._block_sizes
        variance = np.square(residuals - np.roll(residuals, 1)).sum() / 2
        spread = _STANDARD_ERRORS * float(np.sqrt(variance)) / self.records
        return Share(records, share, min(1.0, spread + self.block_share))
