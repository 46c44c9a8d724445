"""Picks the keys on which a step's contract is checked, and finds their heads in the runs.

A head is a key's first values. The hot keys come first, from the runs' lists of heavy keys. A key
is hot if it has one in `LISTED_KEYS` of all records, or `_HOT_RATIO` times as many as any sampled
key. A run lists only its heaviest keys, so a key that is rare in parts of the input may count as
smaller than it is. The other keys are those with the lowest hashes, which do not depend on the
splits.

The step's first span is told where the heads lie, and its task runs the check before it reduces. So
the check needs no phase of its own.
"""

import math
from collections import Counter
from collections.abc import Sequence

from unskew.operators.contracts.samples import LISTED_KEYS, Check, Effort, GroupHead, lowest_keys
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.runs import INDEXED_SIZE, RunFile, RunSlice
from unskew.worker.spills import Spill

# A key with a smaller share is hot if it has this many times the records of any sampled key.
_HOT_RATIO = 16
# Heavy keys' counts may fall a little short, so close ones are ranked by the key.
_AS_HOT = 0.75


def planned_check(spills: Sequence[Spill], prefix_size: int, effort: Effort) -> Check | None:
    """None if the step has no contract, or no group of two values."""
    samples = [spill.sample for spill in spills if spill.sample is not None]
    if not samples:
        return None
    lowest = lowest_keys(samples, effort.sampled_keys)
    sampled = Counter({position: records for _, position, records in lowest})
    hot = _hot_keys(spills, max(sampled.values()), prefix_size)[: effort.hot_keys]
    largest = [position for position, records in sampled.most_common() if records > 1]
    positions = list(dict.fromkeys(hot + largest))[: effort.candidates]
    listed = [(spill, spill.listed_keys()) for spill in spills] if positions else []
    heads = [
        GroupHead(
            slices=_head(position, position in sampled, listed, effort.head_values),
            is_hot=position in hot,
        )
        for position in positions
    ]
    return Check(heads=heads, prefix_size=prefix_size, effort=effort) if heads else None


def _hot_keys(spills: Sequence[Spill], largest_sampled: int, prefix_size: int) -> list[bytes]:
    counts: dict[bytes, int] = {}
    for spill in spills:
        for position, _, records, _ in spill.heavy_keys:
            if len(position) < INDEXED_SIZE:
                counts[position] = counts.get(position, 0) + records
    total, most = sum(spill.records for spill in spills), max(counts.values(), default=0)
    least = max(3, min(total / LISTED_KEYS, _HOT_RATIO * largest_sampled))
    hot = (position for position, records in counts.items() if records >= least)
    return sorted(
        hot, key=lambda position: (counts[position] < _AS_HOT * most, position[prefix_size:])
    )


def _head(
    position: bytes, is_sampled: bool, listed: Sequence[tuple[Spill, dict[bytes, int]]], most: int
) -> list[RunSlice]:
    """The runs come in the order of their first origins, and merged ones interleave."""
    files, found = list[RunFile](), 0
    first = last = math.inf  # the origins that have its first values
    gaps: list[int] = []  # the origins that may have had some, but have combined them
    for spill, counts in listed:
        assert spill.sample is not None
        file, heads, listings = spill.run.file, spill.sample.heads, spill.sample.listings
        if (origins := file.spills)[0] > last:
            break
        # A run may have a few values of a hot key without listing it.
        may_hide_some = not is_sampled and len(counts) >= LISTED_KEYS
        if position in counts or (may_hide_some and heads is None):
            files.append(heads or file)
            listing, hiding = listings[position] if listings else (0, 0)
            first, found = min(first, origins[listing]), found + counts.get(position, 0)
            if hiding and not is_sampled:
                gaps += (origin for n, origin in enumerate(origins) if hiding >> n & 1)
        elif may_hide_some:
            gaps += origins
        if found >= most and last == math.inf and not spill.sample.has_order_values:
            last = max(each.spills[-1] for each in files)
    high = Cut(position + b"\xff" * INDEXED_SIZE)
    if later := [gap for gap in gaps if gap > first]:  # a right function may count on having none
        high = Cut(position, min(later), 0, len(position))
        files = [file for file in files if file.spills[0] < high.origin]
    # The index cannot tell where a long key starts.
    most_records = most if len(position) < INDEXED_SIZE else None
    return [RunSlice(file, Bounds(Cut(position), high), most_records) for file in files]
