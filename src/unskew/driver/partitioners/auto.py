"""`auto`, which tiles the runs with spans once the maps have shown their exact sizes.

The maps sort their output by the hash of the key. The summaries of their runs give the cost of any
range of keys, and that of a heavy key exactly. Each worker gets one span, or more if spans would be
very large. Spans are sized by the speeds that the workers showed while mapping, or by the nodes'
links. With `reducers`, there are at most that many spans, of equal cost. Steals make up for what
the plan gets wrong.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from unskew.driver.partitioners.base import Partitioner
from unskew.driver.task_inputs import TaskInput
from unskew.operators.join.spec import JoinSpec
from unskew.plan.hot_keys import division_remedies
from unskew.planning.homes import span_shares
from unskew.planning.joins import tile_join
from unskew.planning.tiling import (
    cut_costs,
    distinct_speeds,
    heavy_points,
    tile,
    waves_of,
)
from unskew.scratch_paths import Extent
from unskew.shuffle.cost import COST_PER_S
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.runs import INDEXED_SIZE, SortedRun
from unskew.worker.shuffle_reader import Span
from unskew.worker.shuffle_writer import Placement
from unskew.worker.spills import Spill

_UNEQUAL_LINKS = 1.5
_POINTS_PER_SPAN, _MOST_POINTS = 64, 128_000


class AutoPartitioner(Partitioner):
    def shuffle(self, inputs: Sequence[TaskInput]) -> list[TaskInput]:
        placement = Placement(prefix=None if self._spec.is_sort else 0)
        spills = self._run_maps(inputs, placement)
        runs = [spill.run for spill in spills]
        waves = waves_of(sum(run.size for run in runs), len(runs), self._workers)
        # Steals mend a misjudged span, but no one steals from a whole task or under a limit.
        waves = max(waves, 2 if self._spec.has_whole_tasks else 4 if self._is_limited else 1)
        count = self._options.reducers or self._workers * waves
        shares = not division_remedies(self._spec, self._options, self._is_limited)
        divides = shares and self._spec.cuts_keys
        whole = self._write_catalog(runs, placement, self._folder)
        whole = whole._replace(may_divide_keys=divides, may_keep_keys=shares)
        if self._tasks.has_fixed_spans:
            return self._task_inputs(runs, self._fixed_spans(runs, whole, count))
        if isinstance(self._spec, JoinSpec):
            return self._task_inputs(runs, _join_spans(self._spec, spills, whole, count))
        step = sum(run.cost for run in runs) / max(
            count, min(count * _POINTS_PER_SPAN, _MOST_POINTS)
        )
        costs = cut_costs(runs, divides, count, step=step)
        # Each further task of a program costs a start, and may print a total of its own.
        isolates = not divides and not self._spec.has_whole_tasks
        alone = heavy_points(costs, self._workers) if isolates else set()
        ends = self._ends_of_heavy_keys(runs) if shares else {}
        if self._options.reducers:
            tiles = tile(costs | ends, count, ends)
        else:
            # The scheduler gives the heaviest span to the fastest worker.
            tiles = tile(costs | ends, count, {*alone, *ends}, self._speeds(runs))
        spans = [_part_of(whole, Bounds(low, high), cost) for low, high, cost in tiles]
        first = min(costs, default=None)
        return [
            replace(task_input, is_one_key=(each.low or first) in alone)
            for task_input, each in zip(self._task_inputs(runs, spans), tiles, strict=True)
        ]

    def _ends_of_heavy_keys(self, runs: Sequence[SortedRun]) -> dict[Cut, float]:
        """Further bounds, since a key can be left to later tasks only if it ends its span."""
        if not self._spec.key_passes:
            return {}
        heavy = heavy_points(cut_costs(runs, False), self._workers)
        return {Cut.after_key(key): 0 for key, *_ in heavy if len(key) < INDEXED_SIZE}

    def _speeds(self, runs: Sequence[SortedRun]) -> list[float]:
        """Those of the links, if they differ by much; otherwise those that the maps showed."""
        workers = Counter(self._nodes.values())
        bytes_per_s = self._tasks.phases.cluster_view.bytes_per_s
        if len(workers) > 1 and bytes_per_s:
            extents = (Extent(run.path, 0, run.size) for run in runs)
            held, cost = self._tasks.files.bytes_by_holder(extents), sum(run.cost for run in runs)
            shares = span_shares(held, cost, workers, bytes_per_s, COST_PER_S)
            if max(shares.values()) > _UNEQUAL_LINKS * min(shares.values()):
                return distinct_speeds([shares[node] for node in self._nodes.values()])
        return distinct_speeds(self._tasks.phases.rates)

    def _fixed_spans(self, runs: Sequence[SortedRun], whole: Span, count: int) -> list[Span]:
        """Spans of whole keys, whose bounds hold in another run. Only steals divide a key."""
        count *= 1 if self._options.reducers else self._tasks.tasks_per_worker
        ends = self._ends_of_heavy_keys(runs)
        bounds = self._decide_bounds(lambda: tile(cut_costs(runs, False) | ends, count, ends))
        return self._spans(runs, whole, bounds)


def _join_spans(spec: JoinSpec, spills: Sequence[Spill], whole: Span, count: int) -> list[Span]:
    sides: list[list[SortedRun]] = [[], []]
    heavy = [Counter[bytes](), Counter[bytes]()]
    for spill in spills:
        run, keys = spill.run, spill.heavy_keys
        sides[run.file.side].append(run)
        short = (key for key in keys if len(key.position) < INDEXED_SIZE)
        heavy[run.file.side].update({key.position: key.records for key in short})
    # The maps tell nothing of the workers' speeds, since the two sides go at different paces.
    return [
        _part_of(whole, part.bounds, part.cost)._replace(
            may_divide_keys=True, streamed_side=part.streamed_side, fanouts=part.fanouts
        )
        for part in tile_join(sides, heavy, count, spec.only_filters)
    ]


def _part_of(whole: Span, bounds: Bounds, cost: float) -> Span:
    return whole._replace(bounds=bounds, cost=cost, divided_keys=bounds.divided_keys)
