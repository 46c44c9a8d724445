"""`auto`, which tiles the runs with spans once the maps have shown their exact sizes."""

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
    distinct_speeds,
    heavy_points,
    sampled_costs,
    sampling_step,
    tile,
    waves_of,
)
from unskew.shuffle.cost import COST_PER_S
from unskew.shuffle.partitions import PREFIX_SIZE
from unskew.shuffle.runs import INDEXED_SIZE, SortedRun
from unskew.shuffle.spans import Cut
from unskew.worker.scratch_files import extents_of
from unskew.worker.shuffle_reader import OtherSide, Span
from unskew.worker.shuffle_writer import Placement, Spill

_UNEQUAL_LINKS = 1.5


class AutoPartitioner(Partitioner):
    def shuffle(self, inputs: Sequence[TaskInput]) -> list[TaskInput]:
        placement = Placement(None if self._spec.is_sort else 0)
        spills = self._spills(inputs, placement)
        runs = [spill.run for spill in spills]
        waves = waves_of(sum(run.size for run in runs), len(runs), self._workers)
        # Steals mend a misjudged span, but no one steals from a whole task or under a limit.
        waves = max(waves, 2 if self._spec.has_whole_tasks else 4 if self._is_limited else 1)
        count = self._options.reducers or self._workers * waves
        divides = not division_remedies(self._spec, self._options, self._is_limited)
        if self._tasks.has_fixed_spans:
            return self._fixed_spans(runs, placement, count, divides)
        if isinstance(self._spec, JoinSpec):
            return self._join(self._spec, spills, count)
        costs = _costs(runs, divides, count)
        # Each further task of a program costs a start, and may print a total of its own.
        isolates = not divides and not self._spec.has_whole_tasks
        alone = heavy_points(costs, self._workers) if isolates else set()
        spans = []
        if self._options.reducers:
            tiles = tile(costs, count)
        else:
            # The scheduler gives the heaviest span to the fastest worker.
            tiles = tile(costs, count, alone, self._speeds(runs))
        for low, high, cost in tiles:
            divided = frozenset().union(*(cut.divided_keys for cut in (low, high) if cut))
            span = self._span(runs, placement, low, high)
            span = span._replace(cost=cost, may_divide_keys=divides, divided_keys=divided)
            is_one_key = (low or min(costs, default=None)) in alone
            spans.append(replace(self._task_input(span), is_one_key=is_one_key))
        return spans

    def _speeds(self, runs: Sequence[SortedRun]) -> list[float]:
        """Those of the links, if they differ by much; otherwise those that the maps showed."""
        workers = Counter(self._nodes.values())
        bytes_per_s = self._tasks.phases.cluster_view.bytes_per_s
        if len(workers) > 1 and bytes_per_s:
            held, cost = self._tasks.files.held(extents_of(runs)), sum(r.cost for r in runs)
            shares = span_shares(held, cost, workers, bytes_per_s, COST_PER_S)
            if max(shares.values()) > _UNEQUAL_LINKS * min(shares.values()):
                return distinct_speeds([shares[node] for node in self._nodes.values()])
        return distinct_speeds(self._tasks.phases.rates)

    def _fixed_spans(
        self, runs: Sequence[SortedRun], placement: Placement, count: int, divides: bool
    ) -> list[TaskInput]:
        """Spans of whole keys, whose bounds hold in another run. Only steals divide a key."""
        count *= 1 if self._options.reducers else self._tasks.tasks_per_worker
        bounds = self._decided(lambda: tile(_costs(runs, False, count), count))
        spans = (self._span(runs, placement, low, high) for low, high in bounds)
        return [self._task_input(span._replace(may_divide_keys=divides)) for span in spans]

    def _join(self, spec: JoinSpec, spills: Sequence[Spill], count: int) -> list[TaskInput]:
        sides: list[list[SortedRun]] = [[], []]
        heavy = [Counter[bytes](), Counter[bytes]()]
        for run, _, keys, *_ in spills:
            sides[run.side].append(run)
            whole = (key for key in keys if len(key.position) < INDEXED_SIZE)
            heavy[run.side].update({key.position: key.records for key in whole})
        # The maps tell nothing of the workers' speeds, since the two sides go at different paces.
        spans = []
        for part in tile_join(sides, heavy, count, spec.only_filters):
            span = Span(
                spec=spec,
                runs=part.runs,
                prefix_size=PREFIX_SIZE,
                folder=self._folder,
                cost=part.cost,
                may_divide_keys=True,
                divided_keys=part.divided_keys,
                other_side=OtherSide(part.other_runs, part.streamed_side, part.fanouts),
            )
            spans.append(self._task_input(span))
        return spans


def _costs(runs: Sequence[SortedRun], divide_keys: bool, spans: int) -> dict[Cut, float]:
    step = sampling_step(sum(run.size for run in runs), spans)
    return sampled_costs(runs, divide_keys, spans, step)
