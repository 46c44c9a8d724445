"""A uniform sample of a split's records."""

import math
from array import array
from random import Random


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


def sample_mask(count: int, ratio: float, seed: int) -> bytearray:
    """One for each record that is in the sample. A split that has records gives at least one."""
    mask = bytearray(count)
    for number in reservoir(count, math.ceil(count * ratio), Random(seed)):
        mask[number] = 1
    return mask
