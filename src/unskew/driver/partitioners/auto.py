"""`auto`, which tiles the runs with spans once the maps have shown their exact sizes."""

from collections import Counter
from collections.abc import Sequence

from unskew.driver.partitioners.base import Partitioner
from unskew.driver.task_inputs import TaskInput
from unskew.operators.joins import JoinSpec
from unskew.planning.joins import tile_join
from unskew.planning.placing import span_shares
from unskew.planning.tiling import (
    distinct_speeds,
    heavy_places,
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
    def shuffle(self, task_inputs: Sequence[TaskInput], reads_all: bool) -> list[TaskInput]:
        placement = Placement(None if self._operation.is_sort else 0)
        spills = self._spills(task_inputs, placement)
        runs = [spill.run for spill in spills]
        waves = waves_of(sum(run.size for run in runs), len(runs), self._workers)
        # Steals mend a misjudged span, but no one steals from a whole task or under a limit.
        waves = max(waves, 2 if self._operation.has_whole_tasks else 1 if reads_all else 4)
        count = self._options.reducers or self._workers * waves
        is_join = isinstance(self._operation, JoinSpec)
        if isinstance(self._operation, JoinSpec) and self._execution.journal is None:
            return self._join(self._operation, spills, count)
        divides = self._operation.is_divisible and (reads_all or self._operation.is_sort or is_join)
        if self._execution.journal is not None:
            return self._units(runs, placement, count, divides)
        costs = _costs(runs, divides, count)
        # Each further task of a program costs a start, and may print a total of its own.
        isolates = not divides and not self._operation.has_whole_tasks
        alone = heavy_places(costs, self._workers) if isolates else set()
        task_inputs = []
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
            task_inputs.append(self._task_input(span)._replace(is_one_key=is_one_key))
        return task_inputs

    def _speeds(self, runs: Sequence[SortedRun]) -> list[float]:
        """Those of the links, if they differ by much; otherwise those that the maps showed."""
        workers, (_, bytes_per_s) = (
            Counter(self._nodes.values()),
            self._execution.phases.cluster_view,
        )
        if len(workers) > 1 and bytes_per_s:
            held, cost = self._execution.files.held(extents_of(runs)), sum(r.cost for r in runs)
            shares = span_shares(held, cost, workers, bytes_per_s, COST_PER_S)
            if max(shares.values()) > _UNEQUAL_LINKS * min(shares.values()):
                return distinct_speeds([shares[node] for node in self._nodes.values()])
        return distinct_speeds(self._execution.phases.rates)

    def _units(
        self, runs: Sequence[SortedRun], placement: Placement, count: int, divides: bool
    ) -> list[TaskInput]:
        """Spans of whole keys, whose bounds hold in another run. Only steals divide a key."""
        count *= 1 if self._options.reducers else self._execution.units_per_worker
        bounds = self._decided(lambda: tile(_costs(runs, False, count), count))
        spans = (self._span(runs, placement, *own) for own in bounds)
        return [self._task_input(span._replace(may_divide_keys=divides)) for span in spans]

    def _join(self, spec: JoinSpec, spills: Sequence[Spill], count: int) -> list[TaskInput]:
        sides: list[list[SortedRun]] = [[], []]
        heavy = [Counter[bytes](), Counter[bytes]()]
        for run, _, keys, *_ in spills:
            sides[run.side].append(run)
            whole = (key for key in keys if len(key.position) < INDEXED_SIZE)
            heavy[run.side].update({key.position: key.records for key in whole})
        # The maps tell nothing of the workers' speeds, since the two sides go at different paces.
        task_inputs = []
        for own in tile_join(sides, heavy, count, spec.only_filters):
            span = Span(spec, own.runs, PREFIX_SIZE, self._folder, own.cost, True, own.divided_keys)
            partners = OtherSide(own.partners, own.driving_side, own.fanouts)
            task_inputs.append(self._task_input(span._replace(other_side=partners)))
        return task_inputs


def _costs(runs: Sequence[SortedRun], divide_keys: bool, spans: int) -> dict[Cut, float]:
    step = sampling_step(sum(run.size for run in runs), spans)
    return sampled_costs(runs, divide_keys, spans, step)
