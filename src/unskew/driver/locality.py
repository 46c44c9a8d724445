"""Sends a task to the node that holds most of what it reads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from unskew.driver.channel import Submission
from unskew.driver.files import ClusterView, ScratchFiles
from unskew.driver.task_inputs import TaskInput
from unskew.planning.homes import assign_homes
from unskew.planning.tiling import SpanEstimator
from unskew.shuffle.cost import COST_PER_S
from unskew.shuffle.cuts import Bounds
from unskew.shuffle.runs import SortedRun
from unskew.worker.scratch_files import source_extents
from unskew.worker.shuffle_reader import Span
from unskew.worker.tasks import Unsplittable

# With more nodes, a span names only those that hold about this part of a span, or more.
_MOST_HOLDERS = 16
# If none of so many nodes does, the keys are taken to be spread evenly over all.
_HOLDERS_SAMPLED = 64
# Stands for the others.
_ELSEWHERE = -2


def with_locality(
    submission: Submission, task_input: TaskInput, files: ScratchFiles, cluster: ClusterView
) -> Submission:
    """With the input's home or, failing that, the node that holds most of it."""
    if not (held := _held(task_input, files)) and task_input.home is None:
        # Shared storage is reached over a node's link too, which matters where one is slow.
        return replace(submission, size=submission.cost) if cluster.slowly_linked else submission
    home, size = task_input.home, sum(held.values())
    if home is None and held and 2 * max(held.values()) > size:
        home = max(held, key=held.__getitem__)
    if home is None or home not in cluster.workers:
        return replace(submission, size=size, to_fetch=size)
    return replace(submission, homes=(home,), size=size, to_fetch=size - held.get(home, 0))


def with_homes(
    inputs: Sequence[TaskInput], files: ScratchFiles, cluster: ClusterView
) -> Sequence[TaskInput]:
    """Gives spans homes near their bytes, such that all nodes end together."""
    workers = cluster.workers
    free = [t for t in inputs if isinstance(t.source, Span) and t.home is t.worker is None]
    if len(workers) < 2 or not free:
        return inputs
    held, costs = [_held(span, files) for span in free], [span.source.cost for span in free]
    if all(by_node.keys() == {_ELSEWHERE} for by_node in held):
        return inputs  # any node is as near as another
    homes = assign_homes(held, costs, workers, cluster.bytes_per_s, COST_PER_S)
    chosen = dict(zip(free, homes, strict=True))
    return [replace(t, home=chosen[t]) if t in chosen else t for t in inputs]


def bytes_by_node(
    runs: Sequence[SortedRun], spans: Sequence[Bounds], files: ScratchFiles
) -> list[dict[int, float]]:
    """For each span, an estimate of its bytes on each node."""
    by_holder: dict[int, list[SortedRun]] = {}
    for run in runs if files.can_be_lost else ():
        by_holder.setdefault(files.holder_of(run.path), []).append(run)
    if len(by_holder) > _MOST_HOLDERS:
        return _bytes_on_large_holders(by_holder, spans)
    held: list[dict[int, float]] = [{} for _ in spans]
    estimator = SpanEstimator(spans, SortedRun.block_sizes)
    for node, its_runs in by_holder.items():
        for span, size in estimator.above(0, estimator.changes(its_runs)):
            held[span][node] = size
    return held


def _bytes_on_large_holders(
    by_holder: Mapping[int, Sequence[SortedRun]], spans: Sequence[Bounds]
) -> list[dict[int, float]]:
    """An entry for every span and node would grow with the square of the cluster."""
    sizes = [sum(run.size for run in runs) for runs in by_holder.values()]
    least = sum(sizes) / max(1, len(spans)) / _MOST_HOLDERS
    held: list[dict[int, float]] = [{} for _ in spans]
    estimator, all_changes, scale = SpanEstimator(spans, SortedRun.block_sizes), Counter[int](), 1.0
    for seen, (node, runs) in enumerate(by_holder.items()):
        if seen == _HOLDERS_SAMPLED and not any(held):
            scale = sum(sizes) / max(1, sum(sizes[:seen]))
            break
        all_changes.update(changes := estimator.changes(runs))
        for span, size in estimator.above(least, changes):
            held[span][node] = size
    for by_node, size in zip(held, estimator.totals(all_changes), strict=True):
        by_node[_ELSEWHERE] = max(0, size * scale - sum(by_node.values()))
    return held


def _held(task_input: TaskInput, files: ScratchFiles) -> Mapping[int, float]:
    if not files.can_be_lost or isinstance(task_input.source, Unsplittable):
        return {}
    if isinstance(task_input.source, Span):
        return task_input.held or {}
    return files.bytes_by_holder(source_extents(task_input.source))
