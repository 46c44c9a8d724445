"""The records that each worker would reduce, by the planner's own rules.

As in a run's index, light keys that are neighbours are bundled, so the rules see some hundreds of
places for each worker however many keys there are.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from unskew.explain.estimates import Estimate, Floats
from unskew.plan.options import JobOptions
from unskew.planning.bdcp import assign
from unskew.planning.tiling import heavy_places, tile
from unskew.shuffle.keys import stable_hash
from unskew.shuffle.partitions import prefix_of

Numbers = NDArray[np.int64]
_BUNDLES_PER_WORKER = 512
_MOST_BUNDLES = 1 << 17


class Forecast:
    def __init__(self, estimate: Estimate, workers: int) -> None:
        self._estimate, self._workers = estimate, workers
        self._hashes = np.fromiter(map(stable_hash, estimate.keys), np.int64)
        self._by_hash = np.argsort(self._hashes, kind="stable")
        self._grain = estimate.records / min(_BUNDLES_PER_WORKER * workers, _MOST_BUNDLES)

    def under_hash(self) -> Floats:
        return self._hashed(self._estimate.sizes)

    def under_range(self) -> Floats:
        keys = self._estimate.keys
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)
        return self._tiled(self._bundled(order, self._estimate.sizes))

    def under_bdcp(self) -> Floats:
        """Its table is planned for all the records, but keys that its sample misses are hashed."""
        sizes = self._estimate.sizes
        missed = sizes * self._chance_to_be_missed()
        planned, placed = (self._bundled(self._by_hash, own) for own in (sizes, sizes - missed))
        table = assign(_places(planned), [1] * self._workers)
        reducers = [table[place] for place in sorted(table)]
        return np.bincount(reducers, placed, self._workers) + self._hashed(missed)

    def under_auto(self) -> Floats:
        """Heavy keys start first, in spans of their own. Steals level the other spans."""
        costs = _places(self._bundled(self._by_hash, self._estimate.sizes))
        alone = {place: costs[place] for place in heavy_places(costs, self._workers)}
        loads = np.zeros(self._workers)
        for place, worker in assign(alone, [1] * self._workers).items():
            loads[worker] += alone[place]
        return _levelled(loads, self._estimate.records - float(loads.sum()))

    def under_auto_with_splitting(self) -> Floats:
        return self._tiled(self._bundled(self._by_hash, self._estimate.sizes, divides=True))

    def _hashed(self, sizes: Floats) -> Floats:
        is_stand_in = self._estimate.is_stand_in
        known = np.bincount(self._hashes % self._workers, sizes * ~is_stand_in, self._workers)
        return np.asarray(known + sizes[is_stand_in].sum() / self._workers, np.float64)

    def _tiled(self, bundles: Floats) -> Floats:
        costs = [own.cost for own in tile(_places(bundles), self._workers)]
        return np.array(costs + [0.0] * (self._workers - len(costs)))

    def _bundled(self, order: Numbers, values: Floats, divides: bool = False) -> Floats:
        """The sum of the keys' `values` in each bundle. A heavy key is a bundle, or several."""
        sizes = self._estimate.sizes[order]
        is_divided = self._estimate.is_stand_in[order] | divides
        most_parts = np.ceil(np.minimum(sizes / self._grain, sizes)).astype(np.int64)
        parts = np.where(is_divided, most_parts, 1)
        sizes = np.repeat(sizes / parts, parts)
        stretches = (np.cumsum(sizes) - sizes) // self._grain
        starts = np.flatnonzero((np.diff(stretches, prepend=-1) > 0) | (sizes >= self._grain))
        return np.add.reduceat(np.repeat(values[order] / parts, parts), starts)

    def _chance_to_be_missed(self) -> Floats:
        """By BDCP's sample, for the key of a record."""
        seen, ratio = self._estimate.seen, JobOptions().sample_ratio
        if self._estimate.is_exact:
            return (1 - ratio) ** seen
        relative = ratio * self._estimate.records / float(seen.sum())
        if relative < 1:
            return (1 - relative) ** (seen - 1)
        # Its sample is larger than ours. Chao's estimate says how fast more records find new keys.
        once, twice = (int(np.count_nonzero(seen == times)) for times in (1, 2))
        return np.where(seen == 1, math.exp(-2 * twice / max(1, once) * (relative - 1)), 0.0)


def _places(bundles: Floats) -> dict[bytes, float]:
    costs: Sequence[float] = bundles.tolist()
    return {prefix_of(number): cost for number, cost in enumerate(costs)}


def _levelled(loads: Floats, rest: float) -> Floats:
    """With the rest poured onto the least loaded."""
    levels = (np.cumsum(np.sort(loads)) + rest) / np.arange(1, len(loads) + 1)
    return np.maximum(loads, float(levels.min()))
