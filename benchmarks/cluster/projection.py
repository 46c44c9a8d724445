"""One job that shuffles all its input, on up to 1,000 nodes and 100 TB: what would limit it first.

The simulator gives the job's time if the driver cost nothing. Measured unit costs, multiplied by
the counts that the engine's rules give, tell when the driver would cost more than that.
"""

import math
from typing import NamedTuple

import numpy as np

from benchmarks.cluster import units
from benchmarks.cluster.bed import Bed
from benchmarks.cluster.units import SPLIT_SIZE, WORKER_MEMORY, WORKERS
from benchmarks.tables import Target, print_table
from unskew.operators.context import MERGE_PERCENT
from unskew.planning.tiling import waves_of
from unskew.scheduling import pacing
from unskew.shuffle.blocks import BLOCK_SIZE
from unskew.simulation.cluster import SimulatedCluster
from unskew.simulation.model import JobProfile, Model

_NODES = (10, 100, 1000)
_COLUMNS = [f"{nodes:,} nodes" for nodes in _NODES]
_INPUT_PER_NODE = 100 * 10**9
# The largest job would take too long to simulate, so the sizes are compared on two waves of maps.
_SHORT_INPUT_PER_NODE = 2 * WORKERS * SPLIT_SIZE
_LINK_BYTES_PER_S = 1.25e9
_DRIVER_GB = 64
_DEADLINE_S = 8
# A merge holds a block and a cursor for each run.
_MERGED_AT_ONCE = WORKER_MEMORY * MERGE_PERCENT // 100 // (BLOCK_SIZE + 1024)


class _Costs(NamedTuple):
    tasks: units.Tasks
    indexes: units.Indexes
    beats: dict[int, units.Beats]  # by nodes
    news_s: float


class _Counts(NamedTuple):
    splits: int
    runs: int
    blocks: float
    spans: int
    slices: int  # of runs
    span_s: float


class _Limit(NamedTuple):
    name: str
    unit: str
    room: float


def _simulated_s(tasks: units.Tasks, nodes: int, input_per_node: int) -> float:
    model = Model(
        nodes,
        map_slots=0,
        reduce_slots=WORKERS,
        as_hadoop=False,
        split_size=SPLIT_SIZE,
        map_rate=SPLIT_SIZE / tasks.map_s,
        reduce_rate=tasks.shuffled / tasks.reduce_s,
        write_rate=math.inf,  # the reduce rate includes it
        link_rate=_LINK_BYTES_PER_S,
    )
    size = nodes * input_per_node
    job = JobProfile(0, size, size * tasks.shuffled // SPLIT_SIZE, size)
    return SimulatedCluster([job], model, "fcs").run().jobs[0].ended_s or math.inf


def _counts(tasks: units.Tasks, nodes: int) -> _Counts:
    """By the engine's own rules, under `auto`."""
    workers, size = nodes * WORKERS, nodes * _INPUT_PER_NODE
    splits = workers * math.ceil(size / workers / SPLIT_SIZE)
    runs, shuffled = splits * tasks.runs, size * tasks.shuffled / SPLIT_SIZE
    spans = workers * waves_of(shuffled, runs, workers)
    span_s = shuffled / spans * tasks.reduce_s / tasks.shuffled
    return _Counts(splits, runs, shuffled / BLOCK_SIZE, spans, runs * spans, span_s)


def _uses(costs: _Costs, job_s: float, nodes: int) -> dict[_Limit, float]:
    index_costs, counts = costs.indexes, _counts(costs.tasks, nodes)
    summaries_gb = counts.runs * index_costs.summary_size / 1e9
    slices_s = counts.runs * (index_costs.find_s + index_costs.merge_s)
    return {
        _Limit("runs in one merge", "", _MERGED_AT_ONCE): counts.runs,
        _Limit("driver's memory for summaries", "GB", _DRIVER_GB): summaries_gb,
        _Limit("driver's time to tile", "s", job_s): counts.runs * index_costs.tile_s,
        _Limit("extra blocks over a span's own", "", 1): counts.slices / counts.blocks,
        _Limit("time on slices over a span's own", "", 1): slices_s / counts.span_s,
        **_coordinator_uses(costs, nodes),
    }


def _coordinator_uses(costs: _Costs, nodes: int) -> dict[_Limit, float]:
    """While the maps run."""
    columns = zip(*costs.beats.values(), strict=True)
    beats = units.Beats(*(float(np.interp(nodes, list(costs.beats), column)) for column in columns))
    workers = nodes * WORKERS
    ticks_per_s, news_per_s = (
        1 / pacing.tick_s(workers),
        1 / pacing.report_wait_s(nodes, _DEADLINE_S),
    )
    heartbeats_per_s = workers * min(ticks_per_s, news_per_s)
    watching = ticks_per_s * beats.tick_s + heartbeats_per_s * beats.heartbeat_s
    watching += nodes * news_per_s * costs.news_s
    # A commit brings its runs' summaries. It takes a call for the news and one for the next order.
    index_s = costs.tasks.runs * costs.indexes.load_s
    committing = workers / costs.tasks.map_s * (beats.commit_s + index_s + 2 * costs.news_s)
    return {
        _Limit("coordinator, in all", "cores", 1): watching + committing,
        _Limit("coordinator, on map commits", "cores", 1): committing,
        _Limit("coordinator, on news and ticks", "cores", 1): watching,
    }


def _print_costs(costs: _Costs) -> None:
    tasks, index_costs = costs.tasks, costs.indexes
    sizes = {"a run's summary, in the driver": index_costs.summary_size}
    times_s = {
        "unpickling it": index_costs.load_s,
        "tiling, for each run": index_costs.tile_s,
        "finding a slice in a run's footer": index_costs.find_s,
        "merging a slice that is a sliver of a block": index_costs.merge_s,
        "a node's news, through Ray": costs.news_s,
        "a heartbeat": costs.beats[_NODES[-1]].heartbeat_s,
        **{f"a commit, {nodes:,} nodes": each.commit_s for nodes, each in costs.beats.items()},
        **{f"a tick, {nodes:,} nodes": each.tick_s for nodes, each in costs.beats.items()},
    }
    rows = [
        ["a split's map task", f"{tasks.map_s:.2f}", "s"],
        ["its output", f"{tasks.shuffled / 1e6:.0f}", "MB"],
        ["its runs", str(tasks.runs), ""],
        ["reducing them", f"{tasks.reduce_s:.2f}", "s"],
        *([name, f"{size:,.0f}", "bytes"] for name, size in sizes.items()),
        *([name, f"{time_s * 1e6:,.2f}", "us"] for name, time_s in times_s.items()),
    ]
    print_table("measured: unit costs, in processor time", ["", "cost", ""], rows)


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.10g}"


def _print_counts(tasks: units.Tasks) -> None:
    counts = [_counts(tasks, nodes) for nodes in _NODES]
    rows = [
        [name, *map(_rounded, values)]
        for name, *values in zip(_Counts._fields, *counts, strict=True)
    ]
    print_table("counted: 100 GB for each node", ["", *_COLUMNS], rows)


def _print_limits(costs: _Costs, job_s: float) -> None:
    uses = {nodes: _uses(costs, job_s, nodes) for nodes in range(1, _NODES[-1] + 1)}
    full_at = {
        limit: next((nodes for nodes, use in uses.items() if use[limit] >= limit.room), math.inf)
        for limit in uses[1]
    }
    rows = []
    for limit, nodes in sorted(full_at.items(), key=lambda item: item[1]):
        figures = [*(uses[size][limit] for size in _NODES), limit.room]
        at = _rounded(nodes) if nodes < math.inf else "-"
        rows.append([limit.name, limit.unit, *map(_rounded, figures), at])
    header = ["", "", *_COLUMNS, "room", "full at nodes"]
    print_table("extrapolated: 100 GB for each node", header, rows, text_columns=2)


def run(bed: Bed) -> list[Target]:
    beats = {nodes: units.beats(nodes) for nodes in _NODES}
    costs = _Costs(units.tasks(bed), units.indexes(bed), beats, units.news_s())
    _print_costs(costs)
    cases = [(_NODES[0], _INPUT_PER_NODE), *((nodes, _SHORT_INPUT_PER_NODE) for nodes in _NODES)]
    times_s = [_simulated_s(costs.tasks, *case) for case in cases]
    rows = [
        [f"{nodes:,}", _rounded(size / 1e9), _rounded(nodes * size / 1e12), f"{time_s:.1f}"]
        for (nodes, size), time_s in zip(cases, times_s, strict=True)
    ]
    header = ["nodes", "GB for each", "TB", "seconds"]
    print_table("simulated: the job, if the driver cost nothing", header, rows, text_columns=0)
    _print_counts(costs.tasks)
    _print_limits(costs, times_s[0])
    return []
