"""What map tasks keep for the check, and what the checking task is told.

Each run notes its keys with the lowest hashes. A key that is among the lowest of the whole shuffle
is among the lowest of every run that has it, so the sample does not depend on the splits.
"""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from unskew.shuffle.run_writer import RunWriter
from unskew.shuffle.runs import RunFile, RunSlice
from unskew.shuffle.sorting import SortedBuffer

# A run lists so many heavy keys. One with that share of all records is thus listed by some run.
LISTED_KEYS = 32
# A group's head ends with the value that reaches this size.
HEAD_BYTES = 1 << 20


class Effort(NamedTuple):
    sampled_keys: int
    hot_keys: int
    groups: int
    head_values: int
    tries_many_cuts: bool

    @property
    def candidates(self) -> int:
        """The groups that are read, to find those with the most distinct values."""
        return self.groups + 12


_USUAL = Effort(sampled_keys=32, hot_keys=1, groups=4, head_values=64, tries_many_cuts=False)
_THOROUGH = Effort(sampled_keys=256, hot_keys=8, groups=64, head_values=1000, tries_many_cuts=True)


def effort_of(check_merge: bool | None) -> Effort | None:
    return _USUAL if check_merge is None else _THOROUGH if check_merge else None


class KeySample(NamedTuple):
    # The hash, position and records of each sampled key.
    keys: list[tuple[int, bytes, int]]
    # If the run is combined: the first values of those and of its heavy keys, as they came.
    heads: RunFile | None
    has_order_values: bool
    # If it was merged from combined runs, for each key that it lists: the first of those that
    # lists it too, and a bit for each that may have some of its values without listing it.
    listings: dict[bytes, tuple[int, int]] | None = None


def key_sample(
    stream: SortedBuffer, writer: RunWriter, effort: Effort, combines: bool
) -> KeySample:
    """The heads share the run's file, so they are fetched, replayed and removed with it."""
    heads = writer.append_run(stream.heads(effort.head_values, HEAD_BYTES)) if combines else None
    return KeySample(
        keys=stream.sampled_keys(), heads=heads, has_order_values=stream.has_order_values
    )


def lowest_keys(samples: Sequence[KeySample], count: int) -> list[tuple[int, bytes, int]]:
    """The keys that one sample of all these samples' runs would have, with their total records."""
    # No key beyond the highest of one full sample can be among the lowest of all.
    full = (sample.keys for sample in samples if len(sample.keys) >= count)
    highest = min((max(keys)[0] for keys in full), default=math.inf)
    totals = Counter[tuple[int, bytes]]()
    for sample in samples:
        for key_hash, position, records in sample.keys:
            if key_hash <= highest:
                totals[key_hash, position] += records
    return [(*key, totals[key]) for key in heapq.nsmallest(count, totals)]


class GroupHead(NamedTuple):
    """Where a key's first values are."""

    slices: list[RunSlice]  # with the same bounds
    is_hot: bool


class Check(NamedTuple):
    heads: list[GroupHead]
    prefix_size: int
    effort: Effort

    @property
    def slices(self) -> list[RunSlice]:
        return [each for head in self.heads for each in head.slices]
