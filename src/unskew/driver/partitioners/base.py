"""What all partitioners do with a step: run its maps, and make spans of their runs."""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise

from unskew.driver.execution import Execution, OnTask
from unskew.driver.partitioners.checked_keys import planned_check
from unskew.driver.partitioners.map_phase import mapped
from unskew.driver.task_inputs import TaskInput
from unskew.errors import RecordError
from unskew.operators.contracts.samples import Check, effort_of
from unskew.operators.joins import JoinSpec
from unskew.operators.recipes import ShuffleSpec
from unskew.planning.tiling import (
    Tile,
)
from unskew.reporting.steps import StepLog
from unskew.shuffle.partitions import PREFIX_SIZE
from unskew.shuffle.runs import INDEXED_SIZE, SortedRun
from unskew.shuffle.spans import Cut, run_slices
from unskew.worker.shuffle_reader import OtherSide, Span
from unskew.worker.shuffle_writer import Placement, Spill, ToRuns

Bounds = tuple[Cut | None, Cut | None]


class Partitioner:
    def __init__(self, execution: Execution, operation: ShuffleSpec) -> None:
        self._execution, self._operation = execution, operation
        self._options = execution.program.options
        self._nodes = execution.phases.cluster_view.nodes
        self._workers = len(self._nodes)
        own = operation.placement
        self._reducers = (own and own.reducers) or self._options.reducers or execution.workers
        self._folder = execution.new_folder()
        name = str(self._options.partitioner)
        name = name if own is None else "balanced" if own.balances else "hadoop"
        self._step = StepLog(operation.name, name, self._nodes, operation.descending)
        self._check: Check | None = None

    def _decided(self, make: Callable[[], Sequence[Tile[Cut]]]) -> list[Bounds]:
        def starts() -> list[str]:
            return [own.low.position.hex() for own in make() if own.low is not None]

        cuts = [Cut(bytes.fromhex(start)) for start in self._execution.decide("bounds", starts)]
        return list(pairwise([None, *cuts, None]))

    def _spills(
        self, task_inputs: Sequence[TaskInput], placement: Placement, on_task: OnTask | None = None
    ) -> list[Spill]:
        started_s = time.monotonic()
        sink = self._sink(len(task_inputs), placement, self._folder)
        effort = effort_of(self._options.check_merge)
        spills = mapped(self._execution, task_inputs, sink._replace(effort=effort), on_task)
        self._check = effort and planned_check(spills, placement.prefix_size, effort)
        findings = frozenset().union(*(spill.findings for spill in spills))
        self._operation = self._operation.with_findings(findings)
        if placement.function is not None:
            _require_one_partition_a_key(spills)
        heavy = (
            (key.position[placement.prefix_size :], key.label, key.records)
            for spill in spills
            for key in spill.heavy_keys
            if key.records
        )
        records = sum(spill.records for spill in spills)
        self._step.add_map(records, len(spills), heavy, started_s, time.monotonic())
        self._step.add_workers(self._execution.phases.cluster_view.nodes)  # some may have joined
        self._execution.steps.append(self._step)
        return spills

    def _sink(self, tasks: int, placement: Placement, folder: str) -> ToRuns:
        # The indexes together have some hundreds of rows for each span that may be cut.
        resolution = 256 * max(self._workers, self._reducers) // max(1, tasks)
        return ToRuns(self._operation, placement, min(2048, resolution), folder)

    def _span(
        self, runs: Sequence[SortedRun], placement: Placement, low: Cut | None, high: Cut | None
    ) -> Span:
        own = [run for run in run_slices(runs, low, high) if run.firsts]
        is_join = isinstance(self._operation, JoinSpec)
        return Span(
            self._operation,
            [run for run in own if not run.side],
            placement.prefix_size,
            self._folder,
            sum(run.cost for run in own),
            other_side=OtherSide([run for run in own if run.side], 0, {}) if is_join else None,
        )

    def _task_input(self, span: Span) -> TaskInput:
        # The first span checks the contract, since even a `limit` reads that one.
        span, self._check = span._replace(check=self._check), None
        self._step.reducers += 1
        return TaskInput(span, step=self._step, folder=self._folder)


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
