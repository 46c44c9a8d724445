"""The paper's Sort across nodes: the bytes that `bdcp` keeps at home, and where the time goes."""

import math
from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

import unskew
from benchmarks.cluster.bed import NODES, Bed
from benchmarks.inputs import MB, records, warm
from benchmarks.outputs import same_lines
from benchmarks.tables import Target, print_table
from benchmarks.testbed.jobs import SORT

_SIZE = 256 * MB
_LINE_SIZE, _KEY_SIZE, _KEYS, _SKEW = 100, 10, 100_000, 1.1
_HOME_SHARE = 0.8
# Fetching can overlap the maps only if they come in several waves.
_WAVES = 8
_PHASES = ("sample_s", "map_s", "overlap_s", "shuffle_s", "reduce_s")

Step = dict[str, Any]


def _sort(bed: Bed, source: Path, answer: Hashable, partitioner: str, splits: int) -> Step:
    """The report's step, with the whole job's seconds."""
    job = SORT.build(unskew.read_text(source), partitioner)
    size = math.ceil(source.stat().st_size / splits)
    run = job.write_text(bed.new_output(), partitioner=partitioner, split_size=size)
    bed.check(f"Sort under {partitioner}", same_lines, answer)
    report = run.report.to_dict()
    [step] = report["steps"]
    return step | {"seconds": report["seconds"]}


def _warm_up(bed: Bed) -> None:
    source = records(MB).prepare(bed.data)
    _sort(bed, source, same_lines(source), "bdcp", NODES)


def regional_records(folder: Path, size: int, seed: int) -> Path:
    """Zipf keys in a file of equal stretches, one for each node. A key has its home in one."""
    lines = size // _LINE_SIZE // NODES
    path = folder / f"regional-{NODES}-{lines}-{seed}.txt"
    if not path.exists():
        chance = np.random.default_rng(seed)
        weights = np.arange(1, _KEYS + 1) ** -_SKEW
        # Stretches of one size can each have 80% of their keys only if those weigh the same.
        homes, loads = np.empty(_KEYS, int), [0.0] * NODES
        for rank, weight in enumerate(weights):
            homes[rank] = home = loads.index(min(loads))
            loads[home] += weight
        keys = chance.integers(ord("a"), ord("z") + 1, (_KEYS, _KEY_SIZE), np.uint8)
        with (draft := path.with_suffix(".draft")).open("wb") as file:
            for node in range(NODES):
                boosted = weights * np.where(
                    homes == node, _HOME_SHARE, (1 - _HOME_SHARE) / (NODES - 1)
                )
                text = chance.integers(ord("a"), ord("z") + 1, (lines, _LINE_SIZE), np.uint8)
                text[:, :_KEY_SIZE] = keys[chance.choice(_KEYS, lines, p=boosted / boosted.sum())]
                text[:, _KEY_SIZE], text[:, -1] = ord("\t"), ord("\n")
                file.write(text.tobytes())
        draft.rename(path)
    warm(path)
    return path


def _imbalance(step: Step) -> float:
    loads = [worker["records"] for worker in step["workers"]]
    return max(loads) / mean(loads)


def _remote_share(step: Step) -> float:
    return step["remote_bytes"] / (step["remote_bytes"] + step["local_bytes"])


def locality(bed: Bed) -> list[Target]:
    """Each repeat has other keys, since the balance of `hash` is a lottery."""
    size = int(_SIZE * bed.scale)
    steps: dict[str, list[Step]] = defaultdict(list)
    with bed.engine():
        _warm_up(bed)
        for seed in range(bed.repeats):
            answer = same_lines(source := regional_records(bed.data, size, seed))
            for partitioner in "bdcp", "hash":
                steps[partitioner].append(_sort(bed, source, answer, partitioner, NODES))
    remote = {
        name: median(step["remote_bytes"] for step in trials) for name, trials in steps.items()
    }
    balance = {name: median(map(_imbalance, trials)) for name, trials in steps.items()}
    rows = [
        [
            name,
            f"{remote[name] / MB:.1f}",
            f"{median(map(_remote_share, trials)):.1%}",
            f"{balance[name]:.3f}",
            f"{min(map(_imbalance, trials)):.3f} to {max(map(_imbalance, trials)):.3f}",
            f"{median(step['seconds'] for step in trials):.2f}",
        ]
        for name, trials in steps.items()
    ]
    title = f"locality: {size / MB:.4g} MB of records, {_HOME_SHARE:.0%} of each key from one node"
    print_table(title, ["", "remote MB", "share", "heaviest over mean", "range", "seconds"], rows)
    return [
        Target("bdcp", "remote bytes over hash", remote["bdcp"] / remote["hash"], at_most=0.5),
        Target("bdcp", "heaviest load over hash", balance["bdcp"] / balance["hash"], at_most=1),
    ]


def breakdown(bed: Bed) -> list[Target]:
    chosen = records(_SIZE).times(bed.scale)
    answer = same_lines(source := chosen.prepare(bed.data))
    steps: dict[str, list[Step]] = defaultdict(list)
    with bed.engine():
        _warm_up(bed)
        for _ in range(bed.repeats):
            for partitioner in "bdcp", "hash", "range":
                steps[partitioner].append(_sort(bed, source, answer, partitioner, _WAVES * NODES))
    rows = [
        [name, *(f"{median(step[key] for step in trials):.2f}" for key in (*_PHASES, "seconds"))]
        for name, trials in steps.items()
    ]
    title = f"breakdown: Sort of {chosen}, seconds; overlap lies within map, shuffle within reduce"
    print_table(title, ["", "sampling", "map", "overlap", "shuffle", "reduce", "job"], rows)
    return []
