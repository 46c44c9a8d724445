"""Picks the keys on which a step's contract is checked, and finds their heads in the runs."""

import heapq
from collections import Counter
from collections.abc import Sequence

from unskew.operators.contracts.samples import Check, Effort, GroupHead
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.runs import INDEXED_SIZE, RunSlice
from unskew.worker.shuffle_writer import Spill

# A run lists so many heavy keys. One with that share of all records is thus listed by some run.
_LISTED_KEYS = 32
# A key with a smaller share is hot if it has this many times the records of any sampled key.
_HOT_RATIO = 16
# Heavy keys' counts may fall a little short, so close ones are ranked by the key.
_AS_HOT = 0.75


def planned_check(spills: Sequence[Spill], prefix_size: int, effort: Effort) -> Check | None:
    """None if the step has no contract, or no group of two values."""
    samples = [spill.sample for spill in spills if spill.sample is not None]
    if not samples:
        return None
    counts = Counter[tuple[int, bytes]]()
    for sample in samples:
        counts.update({(number, position): records for number, position, records in sample.keys})
    lowest = heapq.nsmallest(effort.sampled_keys, counts)
    sampled = Counter({position: counts[number, position] for number, position in lowest})
    hot = _hot_keys(spills, max(sampled.values()), prefix_size)[: effort.hot_keys]
    largest = [position for position, records in sampled.most_common() if records > 1]
    positions = list(dict.fromkeys(hot + largest))[: effort.candidates]
    listed = [(spill, _listed_keys(spill)) for spill in spills]
    heads = [
        GroupHead(
            slices=_head(position, position in sampled, listed, effort.head_values),
            is_hot=position in hot,
        )
        for position in positions
    ]
    return Check(heads=heads, prefix_size=prefix_size, effort=effort) if heads else None


def _hot_keys(spills: Sequence[Spill], largest_sampled: int, prefix_size: int) -> list[bytes]:
    counts = Counter[bytes]()
    for spill in spills:
        for key in spill.heavy_keys:
            if len(key.position) < INDEXED_SIZE:
                counts[key.position] += key.records
    total, most = sum(spill.records for spill in spills), max(counts.values(), default=0)
    least = max(3, min(total / _LISTED_KEYS, _HOT_RATIO * largest_sampled))
    hot = (position for position, records in counts.items() if records >= least)
    return sorted(
        hot, key=lambda position: (counts[position] < _AS_HOT * most, position[prefix_size:])
    )


def _listed_keys(spill: Spill) -> dict[bytes, int]:
    assert spill.sample is not None
    heavy = {key.position: key.records for key in spill.heavy_keys if key.records}
    return heavy | {position: records for _, position, records in spill.sample.keys}


def _head(
    position: bytes, is_sampled: bool, listed: Sequence[tuple[Spill, dict[bytes, int]]], most: int
) -> list[RunSlice]:
    slices, found = list[RunSlice](), 0
    bounds = Bounds(Cut(position), Cut(position + b"\xff" * INDEXED_SIZE))
    # The index cannot tell where a long key starts.
    most_records = most if len(position) < INDEXED_SIZE else None
    for spill, counts in listed:
        assert spill.sample is not None
        heads = spill.sample.heads
        # A run may have a few values of a hot key without listing it.
        may_hide_some = not is_sampled and len(counts) >= _LISTED_KEYS
        if position in counts or (may_hide_some and heads is None):
            slices.append(RunSlice(heads or spill.run.file, bounds, most_records))
        elif may_hide_some and found:
            break  # they were combined, and a right function may count on getting no gaps
        found += counts.get(position, 0)
        if found >= most and not spill.sample.has_order_values:
            break
    return slices
