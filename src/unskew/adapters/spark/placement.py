"""Places keys on partitions by their sizes in a sample.

A key is known by its *fingerprint*, a hash. Keys that share one travel together, which can only
cost balance. A heavy key has a row in a table. The others, and those that the sample missed, fall
into *buckets*, which are placed like keys. So the table is bounded, and no stray key is sent to a
partition that a hot one has filled.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from unskew.planning.plans import plan

# With this many sampled rows, a partition's load is known to about 2%.
_SAMPLED_PER_PARTITION = 2500
_LARGEST_SAMPLE = 1_000_000
# A key is heavy if it is larger than a bucket would be with no skew.
_BUCKETS_PER_PARTITION = 16
# Slicing costs a second shuffle, so the first of these that balances well enough is taken.
_SLICES_PER_PARTITION = (2, 4, 8, 16)
_WELL_BALANCED = 1.04
# A sample says little about where to cut a shorter slice.
_SHORTEST_SLICE = 8
# Buckets of size 0 would all go to one partition.
_UNSEEN_SIZE = 0.01


class KeyPlacement(NamedTuple):
    # The partition of each bucket. A fingerprint's bucket is its remainder.
    buckets: list[int]
    # For each heavy fingerprint, the partitions of its slices, which are of equal size.
    heavy: dict[int, list[int]]
    # The largest partition's load as a multiple of the mean, in the sample.
    imbalance: float

    @property
    def most_slices(self) -> int:
        return max(map(len, self.heavy.values()), default=1)


def sample_size(partitions: int) -> int:
    return min(_LARGEST_SAMPLE, _SAMPLED_PER_PARTITION * partitions)


def place_keys(
    sizes: Mapping[int, float], partitions: int, *, may_slice: bool = False
) -> KeyPlacement:
    share = sum(sizes.values()) / partitions
    buckets, heavy = [_UNSEEN_SIZE] * (_BUCKETS_PER_PARTITION * partitions), {}
    for fingerprint, size in sizes.items():
        if size > share / _BUCKETS_PER_PARTITION:
            heavy[fingerprint] = size
        else:
            buckets[fingerprint % len(buckets)] += size
    best = _plan_placement(buckets, heavy, partitions, math.inf)
    for slices in _SLICES_PER_PARTITION if may_slice else ():
        if best.imbalance <= _WELL_BALANCED:
            break
        finer = _plan_placement(buckets, heavy, partitions, max(_SHORTEST_SLICE, share / slices))
        best = min(best, finer, key=lambda placement: placement.imbalance)
    return best


def _plan_placement(
    buckets: list[float], heavy: Mapping[int, float], partitions: int, longest: float
) -> KeyPlacement:
    slices = {key: range(max(1, math.ceil(size / longest))) for key, size in heavy.items()}
    clusters: dict[int | tuple[int, int], float] = dict(enumerate(buckets))
    for key, numbers in slices.items():
        clusters.update(((key, number), heavy[key] / len(numbers)) for number in numbers)
    planned = plan(clusters, partitions)
    return KeyPlacement(
        [planned.partition(bucket) for bucket in range(len(buckets))],
        {key: [planned.partition((key, n)) for n in numbers] for key, numbers in slices.items()},
        max(planned.loads) * partitions / sum(planned.loads),
    )
