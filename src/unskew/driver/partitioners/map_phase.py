"""A shuffle's map phase. A join may have two, so that one side's keys can filter the other."""

import os
import pickle
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from unskew.driver.task_inputs import TaskInput, cost_of_inputs
from unskew.driver.task_runner import OnTask, TaskRunner
from unskew.errors import storage_errors
from unskew.operators.join.spec import JoinSpec
from unskew.shuffle.sort_buffer import bloom_filter_of
from unskew.worker.shuffle_writer import ToRuns
from unskew.worker.spills import Spill
from unskew.worker.table_splits import TableSource

# A smaller side would not repay the wait between the phases.
_SMALLEST_FILTERED = 8 << 20
# From all tasks together, which makes a Bloom filter of a few megabytes.
_MOST_HASHES = 1 << 20


def run_map_phase(
    tasks: TaskRunner, inputs: Sequence[TaskInput], sink: ToRuns, on_task: OnTask | None
) -> list[Spill]:
    return tasks.shuffled(inputs, sink, partial(_run_maps, tasks, inputs, on_task))


def _run_maps(
    tasks: TaskRunner, inputs: Sequence[TaskInput], on_task: OnTask | None, sink: ToRuns
) -> list[Spill]:
    def spills_of(inputs: Sequence[TaskInput], sink: ToRuns, first_origin: int = 0) -> list[Spill]:
        name = "reduce and map" if any(task_input.step for task_input in inputs) else "map"
        inputs = [_with_codes(task_input, sink) for task_input in inputs]
        return tasks.spilled(name, inputs, sink, on_task, first_origin)

    side = sink.spec.filtered_side if isinstance(sink.spec, JoinSpec) else None
    first = [task_input for task_input in inputs if task_input.side != side]
    filtered = [task_input for task_input in inputs if task_input.side == side]
    # The other partitioners have planned for all the rows, and a digest must cover them all.
    is_free = tasks.options.partitioner == "auto" and not sink.digests_records
    if not (is_free and first and cost_of_inputs(filtered) >= _SMALLEST_FILTERED):
        return spills_of(inputs, sink)
    spills = spills_of(first, sink._replace(most_hashes=_MOST_HASHES // len(first)))
    hashes = [spill.hashes for spill in spills if spill.hashes is not None]
    if len(hashes) == len(spills):
        bloom_filter = bloom_filter_of(b"".join(hashes))
        sink = sink._replace(bloom_filter_path=save_table(bloom_filter, sink.folder))
    return spills + spills_of(filtered, sink, count_map_runs(spills))


def count_map_runs(spills: Sequence[Spill]) -> int:
    """The runs that the map tasks wrote, before any were merged."""
    return sum(len(spill.run.file.spills) for spill in spills)


def _with_codes(task_input: TaskInput, sink: ToRuns) -> TaskInput:
    """Only where the rows go straight from a file into the buffer."""
    source = task_input.source
    if task_input.operators or sink.digests_records or not isinstance(source, TableSource):
        return task_input
    name = sink.spec.coded_key(task_input.side)
    return task_input if name is None else replace(task_input, source=source.with_codes(name))


def unique_path(folder: str, kind: str) -> str:
    """A job that starts over may write another, and the nodes would keep their copies of this."""
    return f"{folder}/{kind}{os.urandom(4).hex()}"


def save_table(table: object, folder: str) -> str:
    """Something that all map tasks look keys up in."""
    path = unique_path(folder, "table")
    with storage_errors(path), open(path, "wb") as file:
        pickle.dump(table, file)
    return path
