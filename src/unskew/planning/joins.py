"""Tiles a join. Its cost is in its output, and each hot key is cut on the side where it is hot."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from unskew.frozen import frozen
from unskew.planning.tiling import cut_costs, tile
from unskew.shuffle.cost import MATCH_COST
from unskew.shuffle.runs import SortedRun
from unskew.shuffle.spans import Cut, covering, run_slices

# A key with this much of a tile's cost is tiled separately if the other side should be streamed.
_HOT_SHARE = 1 / 8
_MOST_FANOUTS = 1000


@frozen(kw_only=True)
class JoinTile:
    """One task of a join. It reads `runs` of the streamed side, and looks up the other side."""

    streamed_side: int
    runs: list[SortedRun]
    other_runs: list[SortedRun]
    # How many matches each record of the streamed side has, for keys that are heavy on both sides.
    fanouts: dict[bytes, int]
    divided_keys: frozenset[bytes]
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
    for side, low, high in _regions(usual, sorted(flipped)):
        runs = [run for run in run_slices(weighted[side], low, high) if run.firsts]
        regions.append((side, runs, covering(sides[1 - side], low, high)))
    costs = [sum(run.cost for run in runs + other_runs) for _, runs, other_runs in regions]
    tiles: list[JoinTile] = []
    for (side, runs, other_runs), cost in zip(regions, costs, strict=True):
        if cost:
            parts = math.ceil(count * cost / sum(costs))
            tiles += _tiles(side, runs, other_runs, fanouts[side], parts)
    return tiles


def _regions(usual: int, flipped: Sequence[bytes]) -> Iterator[tuple[int, Cut | None, Cut | None]]:
    edges = [Cut(key + end) for key in flipped for end in (b"", b"\0")]
    for number, (low, high) in enumerate(pairwise([None, *edges, None])):
        yield 1 - usual if number % 2 else usual, low, high


def _with_output_cost(run: SortedRun, fanouts: Mapping[bytes, int]) -> SortedRun:
    """The run with the cost of its output in its index. By default a record has one match."""
    matches = [0, *(after - before for before, after in pairwise(run.records))]
    for key, fanout in fanouts.items():
        block = bisect_left(run.firsts, key)
        while run.firsts[block : block + 1] == [key]:
            block += 1
            if run.entries[block] - run.entries[block - 1] == 1:
                matches[block] *= fanout
    totals = zip(run.records, accumulate(matches), strict=True)
    return run._replace(records=[records + MATCH_COST * matched for records, matched in totals])


def _tiles(
    side: int,
    runs: list[SortedRun],
    other_runs: list[SortedRun],
    fanouts: Mapping[bytes, int],
    count: int,
) -> Iterator[JoinTile]:
    costs = cut_costs(runs, True, count)
    for cut, cost in cut_costs(other_runs, False).items():
        costs[cut] = costs.get(cut, 0) + cost
    for low, high, cost in tile(costs, count):
        slices = [run for run in run_slices(runs, low, high) if run.firsts]
        within = {
            key: fanout
            for key, fanout in fanouts.items()
            if (low is None or key >= low.position) and (high is None or key <= high.position)
        }
        divided = frozenset[bytes]().union(*(cut.divided_keys for cut in (low, high) if cut))
        yield JoinTile(
            streamed_side=side,
            runs=slices,
            other_runs=covering(other_runs, low, high),
            fanouts=within,
            divided_keys=divided,
            cost=cost,
        )
