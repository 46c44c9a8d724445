"""The real driver on 10, 100 and 1,000 modelled nodes, each of which shuffles 100 GB.

The model's costs are measured first, in processor time: the tasks on the engine's own code, and a
call on a real actor. Ray is imported only once the `Bed` has set what keeps it on loopback.

Everything from the listing of the input to the publishing of the output is the engine's own code.
The nodes of `tests/support/modelled_cluster` take its real orders, accept cuts and send reports.
At the end they check that every byte was mapped once, and that the spans cover all keys once. The
input and the parts are sparse files. The driver's memory includes the model's, but its time does
not.

The keys are even, nothing fails, and the job has no `merge` or combiner. The model leaves out the
time of fetches, waits for disks, the start of the hosts, the zip of modules and the polling of Ray.
"""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple
from unittest.mock import patch

import unskew
from benchmarks.cluster.bed import Bed
from benchmarks.inputs import MB, Input
from benchmarks.outputs import same_lines
from benchmarks.tables import Target, print_table
from benchmarks.testbed.jobs import SORT
from tests.support.modelled_cluster import (
    LINK_BYTES_PER_S,
    WORKER_MEMORY,
    WORKERS,
    Costs,
    modelled_job,
)
from unskew.worker.run_merging import MergeRuns
from unskew.worker.shuffle_reader import Span
from unskew.worker.shuffle_writer import ShuffleSize
from unskew.worker.tasks import Pipeline

_NODES = (10, 100, 1000)
_INPUT_PER_NODE = 100 * 10**9
_INPUT_SIZE, _MANY_RUNS, _MANY_SPANS = 256 * MB, 128, 256
_CALLS, _CALLS_PER_S, _CALLS_AT_ONCE = 2000, 500, 16
_PAYLOADS = 500, 32_000  # each way


class _Shuffle(NamedTuple):
    times_s: Counter[str]  # by the kind of task
    runs: int
    largest_run: int  # in records
    size: int


def _shuffle(bed: Bed, source: Path, merges: bool, **options: int) -> _Shuffle:
    times_s, records = Counter[str](), [0]

    def timed(run: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def timed_run(work: Pipeline | MergeRuns, context: Any) -> Any:
            started_s, result = time.thread_time(), run(work, context)
            kind = "merge"
            if isinstance(work, Pipeline):
                kind = "reduce" if isinstance(work.source, Span) else "map"
            times_s[kind] += time.thread_time() - started_s
            if kind == "map" and not merges:
                records.extend(spill.records for spill in result.written)
            return result

        return timed_run

    with (
        patch.object(Pipeline, "run", timed(Pipeline.run)),
        patch.object(MergeRuns, "run", timed(MergeRuns.run)),
        patch.object(ShuffleSize, "is_worth_merging", lambda *_: merges),
        unskew.Engine(workers=0, memory=WORKER_MEMORY),
    ):
        run = SORT.build(unskew.read_text(source), "hash").write_text(bed.new_output(), **options)
    bed.check("a shuffle", same_lines, same_lines(source))
    [step] = run.report.to_dict()["steps"]
    return _Shuffle(times_s, step["runs"], max(records), step["local_bytes"])


class _Echo:
    def call(self, payload: bytes) -> bytes:
        time.sleep(_CALLS_AT_ONCE / _CALLS_PER_S)
        return payload


def _call_s(size: int) -> float:
    """In all the driver's threads, at about the rate of a large cluster's calls."""
    import ray

    options = {"num_cpus": 0, "max_concurrency": _CALLS_AT_ONCE, "enable_task_events": False}
    actor, answers = ray.remote(**options)(_Echo).remote(), SimpleQueue[Future[bytes]]()
    ray.get(actor.call.remote(payload := bytes(size)))
    started_s = time.process_time()
    for call in range(_CALLS + _CALLS_AT_ONCE):
        if call >= _CALLS_AT_ONCE:
            answers.get().result()
        if call < _CALLS:
            actor.call.remote(payload).future().add_done_callback(answers.put)
    seconds = time.process_time() - started_s
    ray.kill(actor)
    return seconds / _CALLS


def _costs(bed: Bed) -> Costs:
    source = Input("records", _INPUT_SIZE - 100, keys=1_000_000, skew=0.1).prepare(bed.data)
    split_size = _INPUT_SIZE // _MANY_RUNS
    whole = _shuffle(bed, source, False, split_size=_INPUT_SIZE)
    merged = _shuffle(bed, source, True, split_size=split_size)
    one_span = _shuffle(bed, source, False, split_size=split_size, reducers=1)
    many_spans = _shuffle(bed, source, False, split_size=split_size, reducers=_MANY_SPANS)
    slices_s = many_spans.times_s["reduce"] - one_span.times_s["reduce"]
    small_s, large_s = map(_call_s, _PAYLOADS)
    return Costs(
        map_rate=_INPUT_SIZE / whole.times_s["map"],
        merge_rate=_INPUT_SIZE / merged.times_s["merge"],
        reduce_rate=min(_INPUT_SIZE / one_span.times_s["reduce"], LINK_BYTES_PER_S / WORKERS),
        slice_s=max(0, slices_s) / many_spans.runs / (_MANY_SPANS - 1),
        run_lines=whole.largest_run,
        run_growth=whole.size / _INPUT_SIZE,
        call_s=small_s,
        byte_s=max(0, large_s - small_s) / 2 / (_PAYLOADS[1] - _PAYLOADS[0]),
    )


def _print_costs(costs: Costs) -> None:
    rows = [
        ["a worker maps", f"{costs.map_rate / 1e6:.0f}", "MB/s"],
        ["merges", f"{costs.merge_rate / 1e6:.0f}", "MB/s"],
        ["reduces", f"{costs.reduce_rate / 1e6:.0f}", "MB/s"],
        ["opens a slice of a run in", f"{costs.slice_s * 1e6:.0f}", "us"],
        ["a full run has", f"{costs.run_lines:,}", "lines"],
        ["and is", f"{costs.run_growth:.2f}", "times their size"],
        ["a call costs the driver", f"{costs.call_s * 1e6:.0f}", "us"],
        ["and each KB of it", f"{costs.byte_s * 1e9:.2f}", "us"],
    ]
    print_table("measured costs", ["", "cost", ""], rows)


_ROWS = {
    "the job, s": "{job_s:.0f}",
    "the driver's processor, s": "{driver_s:.1f}",
    "of that, Ray's calls": "{ray_s:.1f}",
    "the driver's memory, GB": "{memory_gb:.2f}",
    "before the first map, s": "{before_s:.1f}",
    "merges after the last map, s": "{last_merges_s:.1f}",
    "from then until all nodes reduce, s": "{between_s:.1f}",
    "after the last reduce, s": "{after_s:.1f}",
    "workers idle": "{idle:.1%}",
    "of their time, waiting for the driver": "{waiting:.1%}",
    "map tasks": "{map_tasks:,}",
    "merge tasks": "{merge_tasks:,}",
    "reduce tasks": "{reduce_tasks:,}",
    "started from a node's queue": "{queued_tasks:,}",
    "checkpoints": "{checkpoints:,}",
    "steals": "{steals:,}",
    "runs of the maps": "{map_runs:,}",
    "runs once merged": "{final_runs:,}",
    "spans": "{spans:,}",
    "calls": "{calls:,}",
}


def run(bed: Bed) -> list[Target]:
    _print_costs(costs := _costs(bed))
    jobs = [modelled_job(nodes, _INPUT_PER_NODE, costs) for nodes in _NODES]
    rows = [[name, *(form.format(**job) for job in jobs)] for name, form in _ROWS.items()]
    print_table("modelled: 100 GB for each node", ["", *(f"{n:,} nodes" for n in _NODES)], rows)
    middle, large = jobs[1:]
    return [
        Target("1,000 nodes", "the driver's processor, s", large["driver_s"], at_most=135),
        Target("1,000 nodes", "the driver's memory, GB", large["memory_gb"], at_most=8),
        Target("1,000 nodes", "between maps and reduces, s", large["between_s"], at_most=5),
        Target("1,000 nodes", "over 100 nodes", large["driver_s"] / middle["driver_s"], at_most=12),
    ]
