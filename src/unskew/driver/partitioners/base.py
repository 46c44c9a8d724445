"""What all partitioners do with a shuffle: run its maps, and make spans of their runs."""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise

from unskew.driver.locality import bytes_by_node
from unskew.driver.partitioners.checked_keys import planned_check
from unskew.driver.partitioners.map_phase import count_map_runs, run_map_phase, unique_path
from unskew.driver.task_inputs import TaskInput
from unskew.driver.task_runner import OnTask, TaskRunner
from unskew.operators.contracts.samples import Check, effort_of
from unskew.operators.join.spec import LEFT, JoinSpec
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.planning.tiling import Tile, spread
from unskew.reporting.steps import StepLog
from unskew.shuffle.cuts import Bounds, Cut
from unskew.shuffle.runs import SortedRun
from unskew.shuffle.spans import write_catalog
from unskew.worker.shuffle_reader import Span
from unskew.worker.shuffle_writer import (
    LEAST_RESOLUTION,
    MOST_RESOLUTION,
    ROWS_PER_SPAN,
    Placement,
    ToRuns,
)
from unskew.worker.spills import Spill, require_one_partition_a_key

# About what a worker takes to find and open a span's slice of one run.
_SLICE_S = 1e-4
# Beyond so many runs, which are merged ones, the report counts only a few keys of each.
_MANY_RUNS, _REPORTED_KEYS = 5000, 10


class Partitioner:
    def __init__(self, tasks: TaskRunner, spec: ShuffleSpec, is_limited: bool) -> None:
        self._tasks, self._spec, self._options = tasks, spec, tasks.options
        self._is_limited = is_limited
        self._nodes = tasks.phases.cluster_view.nodes
        self._workers = len(self._nodes)
        placement, name = spec.placement, str(self._options.partitioner)
        if placement is not None:
            name = "balanced" if placement.balances else "hadoop"
        self._reducers = (
            (placement and placement.reducers) or self._options.reducers or tasks.workers
        )
        self._folder = tasks.new_folder()
        self.step = StepLog(spec.name, name, self._nodes, spec.descending)
        self._check: Check | None = None

    def shuffle(self, inputs: Sequence[TaskInput]) -> list[TaskInput]:
        """From what the map tasks read to what the reduce tasks read."""
        raise NotImplementedError

    def _decide_bounds(self, make: Callable[[], Sequence[Tile[Cut]]]) -> list[Bounds]:
        def starts() -> list[str]:
            return [tile.low.position.hex() for tile in make() if tile.low is not None]

        cuts = [Cut(bytes.fromhex(start)) for start in self._tasks.decide("bounds", starts)]
        return [Bounds(low, high) for low, high in pairwise([None, *cuts, None])]

    def _run_maps(
        self, inputs: Sequence[TaskInput], placement: Placement, on_task: OnTask | None = None
    ) -> list[Spill]:
        started_s = time.monotonic()
        sink = self._sink(len(inputs), placement, self._folder)
        effort = effort_of(self._options.check_merge)
        if effort is not None:
            effort = effort._replace(head_values=self._spec.checked_values(effort.head_values))
        spills = run_map_phase(self._tasks, inputs, sink._replace(effort=effort), on_task)
        self._check = effort and planned_check(spills, placement.prefix_size, effort)
        traits = frozenset().union(*(spill.traits for spill in spills))
        self._spec = self._spec.with_traits(traits)
        if placement.function is not None:
            require_one_partition_a_key(spills)
        # A merged run lists its heaviest keys first.
        most_keys = _REPORTED_KEYS if len(spills) > _MANY_RUNS else None
        heavy = (
            (key.position[placement.prefix_size :], key.label, key.records)
            for spill in spills
            for key in spill.heavy_keys[:most_keys]
            if key.records
        )
        records = sum(spill.records for spill in spills)
        self.step.add_map(records, count_map_runs(spills), heavy, started_s, time.monotonic())
        self.step.add_workers(self._tasks.phases.cluster_view.nodes)  # some may have joined
        return spills

    def _sink(self, tasks: int, placement: Placement, folder: str) -> ToRuns:
        resolution = ROWS_PER_SPAN * max(self._workers, self._reducers) // max(1, tasks)
        return ToRuns(
            spec=self._spec,
            placement=placement,
            resolution=min(MOST_RESOLUTION, max(LEAST_RESOLUTION, resolution)),
            folder=folder,
        )

    def _write_catalog(self, runs: Sequence[SortedRun], placement: Placement, folder: str) -> Span:
        """The span of all the runs' records."""
        catalog = write_catalog(unique_path(folder, "catalog"), (run.file for run in runs))
        side = LEFT if isinstance(self._spec, JoinSpec) else None
        prefix_size = placement.prefix_size
        return Span(
            spec=self._spec,
            catalog=catalog,
            bounds=Bounds(),
            prefix_size=prefix_size,
            folder=folder,
            cost=0,
            streamed_side=side,
        )

    def _spans(
        self, runs: Sequence[SortedRun], whole: Span, bounds: Sequence[Bounds]
    ) -> list[Span]:
        costs = spread(runs, bounds, SortedRun.block_costs)
        return [whole._replace(bounds=b, cost=cost) for b, cost in zip(bounds, costs, strict=True)]

    def _task_inputs(self, runs: Sequence[SortedRun], spans: Sequence[Span]) -> list[TaskInput]:
        # The first span checks the contract, since even a `limit` reads that one.
        spans = [*(span._replace(check=self._check) for span in spans[:1]), *spans[1:]]
        self.step.reducers += len(spans)
        held = bytes_by_node(runs, [span.bounds for span in spans], self._tasks.files)
        return [
            TaskInput(source=span, step=self.step, held=by_node, opening_s=len(runs) * _SLICE_S)
            for span, by_node in zip(spans, held, strict=True)
        ]
