"""A step's map phase. A join's may be two, so that one side's keys can filter the other's rows."""

import os
import pickle
from collections.abc import Sequence

from unskew.driver.execution import Execution, OnTask
from unskew.driver.task_inputs import TaskInput
from unskew.errors import storage_errors
from unskew.operators.joins import JoinSpec, Probe
from unskew.operators.recipes import ListedRow, ListedShuffle, MapOperator
from unskew.shuffle.sort_buffer import bloom_filter_of
from unskew.worker.shuffle_writer import Spill, ToRuns

# A smaller side would not repay the wait between the phases.
_SMALLEST_FILTERED = 8 << 20
# From all tasks together, which makes a Bloom filter of a few megabytes.
_MOST_HASHES = 1 << 20


def mapped(
    execution: Execution, task_inputs: Sequence[TaskInput], sink: ToRuns, on_task: OnTask | None
) -> list[Spill]:
    if execution.journal is None:
        return _run_maps(execution, task_inputs, sink, on_task)
    # Kept reducers rest on an earlier run of these maps, which must have given the same records.
    sink = sink._replace(digests_records=_may_vary(task_inputs, sink))
    spills = _run_maps(execution, task_inputs, sink, on_task)
    sides = [sum(own.records_digest for own in spills if own.run.side == side) for side in (0, 1)]
    execution.journal.confirm(sink.spec.name, [total % 2**64 for total in sides])
    return spills


def _may_vary(task_inputs: Sequence[TaskInput], sink: ToRuns) -> bool:
    """By a function of the user's, or by the rounding of an earlier step's sums."""
    if isinstance(sink.spec, ListedShuffle) or sink.placement.function is not None:
        return True
    return any(
        task_input.step is not None or any(map(_has_function, task_input.rows))
        for task_input in task_inputs
    )


def _has_function(row: MapOperator) -> bool:
    if isinstance(row, ListedRow | Probe):
        return isinstance(row, ListedRow)
    from unskew.operators.tables.steps import TableOperator

    return isinstance(row, TableOperator) and bool(row.functions)


def _run_maps(
    execution: Execution, task_inputs: Sequence[TaskInput], sink: ToRuns, on_task: OnTask | None
) -> list[Spill]:
    def spills_of(own: Sequence[TaskInput], sink: ToRuns) -> list[Spill]:
        name = "reduce and map" if any(task_input.step for task_input in own) else "map"
        return [spill for _, some in execution.drain(name, own, sink, on_task) for spill in some]

    side = sink.spec.filtered_side if isinstance(sink.spec, JoinSpec) else None
    first, filtered = (
        [task_input for task_input in task_inputs if (task_input.side == side) == own]
        for own in (False, True)
    )
    # The other partitioners have planned for all the rows, and a digest must cover them all.
    is_free = execution.program.options.partitioner == "auto" and not sink.digests_records
    if not (
        is_free
        and first
        and sum(task_input.source.cost for task_input in filtered) >= _SMALLEST_FILTERED
    ):
        return spills_of(task_inputs, sink)
    spills = spills_of(first, sink._replace(most_hashes=_MOST_HASHES // len(first)))
    hashes = [spill.hashes for spill in spills if spill.hashes is not None]
    if len(hashes) == len(spills):
        sink = sink._replace(
            bloom_filter_path=saved(bloom_filter_of(b"".join(hashes)), sink.folder)
        )
    return spills + spills_of(filtered, sink)


def saved(table: object, folder: str) -> str:
    """Something that all map tasks look keys up in."""
    # A job that starts over may write another, and the nodes would keep their copies of this.
    path = f"{folder}/table{os.urandom(4).hex()}"
    with storage_errors(path), open(path, "wb") as file:
        pickle.dump(table, file)
    return path
