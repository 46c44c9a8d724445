"""Predicts how many records each worker would reduce, by calling the planner that jobs use.

Light keys that are neighbours are merged into bundles, as they are in the index of a sorted run.
The planner therefore sees a few hundred positions for each worker, however many keys there are.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from unskew.explain.estimates import Floats, ShareEstimate
from unskew.plan.options import JobOptions
from unskew.planning.bdcp import assign
from unskew.planning.tiling import heavy_points, tile
from unskew.shuffle.keys import stable_hash
from unskew.shuffle.partitions import prefix_of

Numbers = NDArray[np.int64]
_BUNDLES_PER_WORKER = 512
_MOST_BUNDLES = 1 << 17


class LoadForecast:
    """Each `under_` method returns the records of each worker under one partitioner."""

    def __init__(self, estimate: ShareEstimate, workers: int) -> None:
        self._estimate, self._workers = estimate, workers
        self._hashes = np.fromiter(map(stable_hash, estimate.keys), np.int64)
        self._by_hash = np.argsort(self._hashes, kind="stable")
        self._bundle_size = estimate.records / min(_BUNDLES_PER_WORKER * workers, _MOST_BUNDLES)

    def under_hash(self) -> Floats:
        return self._hashed(self._estimate.sizes)

    def under_range(self) -> Floats:
        keys = self._estimate.keys
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)
        return self._tiled(self._bundled(order, self._estimate.sizes))

    def under_bdcp(self) -> Floats:
        """BDCP assigns the keys that its sample finds to reducers, and hashes the others."""
        sizes = self._estimate.sizes
        missed = sizes * self._chance_to_be_missed()
        planned = self._bundled(self._by_hash, sizes)
        assigned = self._bundled(self._by_hash, sizes - missed)
        table = assign(_costs_by_position(planned), [1] * self._workers)
        reducers = [table[position] for position in sorted(table)]
        return np.bincount(reducers, assigned, self._workers) + self._hashed(missed)

    def under_auto(self) -> Floats:
        """Each heavy key starts first, in a separate span. Work stealing evens out the rest."""
        costs = _costs_by_position(self._bundled(self._by_hash, self._estimate.sizes))
        alone = {position: costs[position] for position in heavy_points(costs, self._workers)}
        loads = np.zeros(self._workers)
        for position, worker in assign(alone, [1] * self._workers).items():
            loads[worker] += alone[position]
        return _filled_evenly(loads, self._estimate.records - float(loads.sum()))

    def under_auto_with_splitting(self) -> Floats:
        return self._tiled(self._bundled(self._by_hash, self._estimate.sizes, divides=True))

    def _hashed(self, sizes: Floats) -> Floats:
        is_stand_in = self._estimate.is_stand_in
        known = np.bincount(self._hashes % self._workers, sizes * ~is_stand_in, self._workers)
        return np.asarray(known + sizes[is_stand_in].sum() / self._workers, np.float64)

    def _tiled(self, bundles: Floats) -> Floats:
        costs = [span.cost for span in tile(_costs_by_position(bundles), self._workers)]
        return np.array(costs + [0.0] * (self._workers - len(costs)))

    def _bundled(self, order: Numbers, values: Floats, divides: bool = False) -> Floats:
        """Sums `values` over each bundle of keys, taking the keys in `order`.

        A heavy key fills one bundle alone, or several bundles if `divides` is true.
        """
        sizes = self._estimate.sizes[order]
        is_divided = self._estimate.is_stand_in[order] | divides
        most_parts = np.ceil(np.minimum(sizes / self._bundle_size, sizes)).astype(np.int64)
        parts = np.where(is_divided, most_parts, 1)
        sizes = np.repeat(sizes / parts, parts)
        bundle_numbers = (np.cumsum(sizes) - sizes) // self._bundle_size
        starts = np.flatnonzero(
            (np.diff(bundle_numbers, prepend=-1) > 0) | (sizes >= self._bundle_size)
        )
        return np.add.reduceat(np.repeat(values[order] / parts, parts), starts)

    def _chance_to_be_missed(self) -> Floats:
        """For each key, the chance that BDCP's sample would miss it."""
        seen, ratio = self._estimate.seen, JobOptions().sample_ratio
        if self._estimate.is_exact:
            return (1 - ratio) ** seen
        relative = ratio * self._estimate.records / float(seen.sum())
        if relative < 1:
            return (1 - relative) ** (seen - 1)
        # BDCP's sample is larger than this one. Chao's estimator says how quickly further records
        # turn up new keys.
        once, twice = (int(np.count_nonzero(seen == times)) for times in (1, 2))
        return np.where(seen == 1, math.exp(-2 * twice / max(1, once) * (relative - 1)), 0.0)


def _costs_by_position(bundles: Floats) -> dict[bytes, float]:
    costs: Sequence[float] = bundles.tolist()
    return {prefix_of(number): cost for number, cost in enumerate(costs)}


def _filled_evenly(loads: Floats, rest: float) -> Floats:
    """Adds `rest` to the least loaded workers, so that they all reach the same level."""
    levels = (np.cumsum(np.sort(loads)) + rest) / np.arange(1, len(loads) + 1)
    return np.maximum(loads, float(levels.min()))
