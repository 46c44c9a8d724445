"""A uniform sample of a split's records."""

import math
from array import array
from collections.abc import Iterator
from random import Random

_MASK_RECORDS = 1 << 18


def reservoir(count: int, size: int, random: Random) -> "array[int]":
    """The numbers of `size` out of `count` records, every such set being equally likely.

    This is Li's Algorithm L, which draws the gap to the next record that enters the reservoir.
    The reservoir holds numbers rather than records, so its memory does not depend on them.
    """
    chosen = array("q", range(min(size, count)))
    if not chosen:
        return chosen
    draw, log = random.random, math.log
    threshold, last = 1.0, size - 1
    while True:
        threshold *= math.exp(log(1 - draw()) / size)
        last += 1 + (int(log(1 - draw()) / math.log1p(-threshold)) if threshold < 1 else 0)
        if last >= count:
            return chosen
        chosen[int(draw() * size)] = last


def sample_masks(count: int, ratio: float, seed: int) -> Iterator[bytearray]:
    """Masks with a 1 for each sampled record. A split that has records gives at least one.

    A long split is sampled one mask at a time, so that memory does not grow with it.
    """
    random = Random(seed)
    for start in range(0, count, _MASK_RECORDS):
        mask = bytearray(min(_MASK_RECORDS, count - start))
        for number in reservoir(len(mask), math.ceil(len(mask) * ratio), random):
            mask[number] = 1
        yield mask
