"""Tiles a join. Its cost is in its output, and each hot key is cut on the side where it is hot.

The larger side is streamed, but a key that is hot on the smaller side gets spans in which that side
is. The output is estimated from the counts of the heavy keys, and added to the spans' costs.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from unskew.frozen import frozen
from unskew.planning.tiling import cut_costs, tile
from unskew.shuffle.cost import MATCH_COST
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.runs import SortedRun

# A key with this much of a tile's cost is tiled separately if the other side should be streamed.
_HOT_SHARE = 1 / 8
_MOST_FANOUTS = 1000


@frozen(kw_only=True)
class JoinTile:
    """One task of a join. It reads the streamed side within bounds, and looks up the other."""

    streamed_side: int
    bounds: Bounds
    # How many matches each record of the streamed side has, for keys that are heavy on both sides.
    fanouts: dict[bytes, int]
    cost: float


def tile_join(
    sides: Sequence[Sequence[SortedRun]],
    heavy: Sequence[Mapping[bytes, int]],
    count: int,
    only_left_drives: bool,
) -> list[JoinTile]:
    """About `count` tiles. `heavy` has the records of each side's heaviest keys."""
    products = Counter({key: n * heavy[1][key] for key, n in heavy[0].items() if key in heavy[1]})
    shared = [] if only_left_drives else [key for key, _ in products.most_common(_MOST_FANOUTS)]
    fanouts = [{key: other[key] for key in shared if other[key] > 1} for other in reversed(heavy)]
    records = [sum(run.records[-1] for run in runs) for runs in sides]
    usual = 0 if only_left_drives else int(records[1] > records[0])
    least = (sum(records) + sum(products[key] for key in shared)) / count * _HOT_SHARE
    flipped = [
        key
        for key, key_records in heavy[1 - usual].items()
        if not only_left_drives
        and key_records > heavy[usual].get(key, 0)
        and max(key_records, products[key]) > least
    ]
    weighted = [
        [_with_output_cost(run, fanout) for run in runs]
        for runs, fanout in zip(sides, fanouts, strict=True)
    ]
    regions = []
    for side, region in _regions(usual, sorted(flipped)):
        both = weighted[side], sides[1 - side]
        regions.append((side, region, [[run.between(region) for run in runs] for runs in both]))
    costs = [sum(run.cost for runs in both for run in runs) for _, _, both in regions]
    tiles: list[JoinTile] = []
    for (side, region, (runs, other_runs)), cost in zip(regions, costs, strict=True):
        if cost:
            parts = math.ceil(count * cost / sum(costs))
            tiles += _tiles(side, region, runs, other_runs, fanouts[side], parts)
    return tiles


def _regions(usual: int, flipped: Sequence[bytes]) -> Iterator[tuple[int, Bounds]]:
    edges = [Cut(key + end) for key in flipped for end in (b"", b"\0")]
    for number, (low, high) in enumerate(pairwise([None, *edges, None])):
        yield 1 - usual if number % 2 else usual, Bounds(low, high)


def _with_output_cost(run: SortedRun, fanouts: Mapping[bytes, int]) -> SortedRun:
    """The run with the cost of its output in its index. By default a record has one match."""
    matches = [0, *(after - before for before, after in pairwise(run.records))]
    for key, fanout in fanouts.items():
        block = bisect_left(run.firsts, key)
        while run.firsts[block : block + 1] == [key]:
            block += 1
            # Unless other keys follow it in this row.
            is_alone = run.entries[block] - run.entries[block - 1] == 1
            if is_alone or run.firsts[block : block + 1] == [key]:
                matches[block] *= fanout
    totals = zip(run.records, accumulate(matches), strict=True)
    return run._replace(records=[records + MATCH_COST * matched for records, matched in totals])


def _tiles(
    side: int,
    region: Bounds,
    runs: list[SortedRun],
    other_runs: list[SortedRun],
    fanouts: Mapping[bytes, int],
    count: int,
) -> Iterator[JoinTile]:
    costs = cut_costs(runs, True, count, region.low)
    for cut, cost in cut_costs(other_runs, False, after=region.low).items():
        costs[cut] = costs.get(cut, 0) + cost
    for low, high, cost in tile(costs, count):
        within = {
            key: fanout
            for key, fanout in fanouts.items()
            if (low is None or key >= low.position) and (high is None or key <= high.position)
        }
        bounds = Bounds(low or region.low, high or region.high)
        yield JoinTile(streamed_side=side, bounds=bounds, fanouts=within, cost=cost)
