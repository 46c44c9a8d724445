"""What all partitioners do with a shuffle: run its maps, and make spans of their runs."""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise

from unskew.driver.partitioners.checked_keys import planned_check
from unskew.driver.partitioners.map_phase import mapped
from unskew.driver.task_inputs import TaskInput
from unskew.driver.task_runner import OnTask, TaskRunner
from unskew.errors import RecordError
from unskew.operators.base import ShuffleSpec
from unskew.operators.contracts.samples import Check, effort_of
from unskew.operators.join.spec import LEFT, RIGHT, JoinSpec
from unskew.planning.tiling import Tile
from unskew.reporting.steps import StepLog
from unskew.shuffle.partitions import PREFIX_SIZE
from unskew.shuffle.runs import INDEXED_SIZE, SortedRun
from unskew.shuffle.spans import Cut, run_slices
from unskew.worker.shuffle_reader import OtherSide, Span
from unskew.worker.shuffle_writer import Placement, Spill, ToRuns

Bounds = tuple[Cut | None, Cut | None]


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

    def _decided(self, make: Callable[[], Sequence[Tile[Cut]]]) -> list[Bounds]:
        def starts() -> list[str]:
            return [tile.low.position.hex() for tile in make() if tile.low is not None]

        cuts = [Cut(bytes.fromhex(start)) for start in self._tasks.decide("bounds", starts)]
        return list(pairwise([None, *cuts, None]))

    def _spills(
        self, inputs: Sequence[TaskInput], placement: Placement, on_task: OnTask | None = None
    ) -> list[Spill]:
        started_s = time.monotonic()
        sink = self._sink(len(inputs), placement, self._folder)
        effort = effort_of(self._options.check_merge)
        spills = mapped(self._tasks, inputs, sink._replace(effort=effort), on_task)
        self._check = effort and planned_check(spills, placement.prefix_size, effort)
        findings = frozenset().union(*(spill.findings for spill in spills))
        self._spec = self._spec.with_findings(findings)
        if placement.function is not None:
            _require_one_partition_a_key(spills)
        heavy = (
            (key.position[placement.prefix_size :], key.label, key.records)
            for spill in spills
            for key in spill.heavy_keys
            if key.records
        )
        records = sum(spill.records for spill in spills)
        self.step.add_map(records, len(spills), heavy, started_s, time.monotonic())
        self.step.add_workers(self._tasks.phases.cluster_view.nodes)  # some may have joined
        return spills

    def _sink(self, tasks: int, placement: Placement, folder: str) -> ToRuns:
        # The indexes together have some hundreds of rows for each span that may be cut.
        resolution = 256 * max(self._workers, self._reducers) // max(1, tasks)
        return ToRuns(self._spec, placement, min(2048, resolution), folder)

    def _span(
        self, runs: Sequence[SortedRun], placement: Placement, low: Cut | None, high: Cut | None
    ) -> Span:
        inside = [run for run in run_slices(runs, low, high) if run.firsts]
        span = Span(
            self._spec, inside, placement.prefix_size, self._folder, sum(run.cost for run in inside)
        )
        if not isinstance(self._spec, JoinSpec):
            return span
        left, right = ([run for run in inside if run.side == side] for side in (LEFT, RIGHT))
        return span._replace(runs=left, other_side=OtherSide(right, LEFT, {}))

    def _task_input(self, span: Span) -> TaskInput:
        # The first span checks the contract, since even a `limit` reads that one.
        span, self._check = span._replace(check=self._check), None
        self.step.reducers += 1
        return TaskInput(source=span, step=self.step)


def _require_one_partition_a_key(spills: Sequence[Spill]) -> None:
    """Catches a function, such as one that uses hash(None), that differs by process."""
    partitions: dict[bytes, bytes] = {}
    keys = (key for spill in spills for key in spill.heavy_keys if key.is_placed)
    for position, label, *_ in keys:
        prefix, key = position[:PREFIX_SIZE], position[PREFIX_SIZE:]
        if len(position) < INDEXED_SIZE and partitions.setdefault(key, prefix) != prefix:
            raise RecordError(
                f"the partitioner sent the key {label!r} to two reducers; it must give equal "
                "keys the same number, in every process"
            )
