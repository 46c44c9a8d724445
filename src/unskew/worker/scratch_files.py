"""The scratch files that a task reads, which its node must fetch, and those that it leaves."""

from collections.abc import Iterable, Iterator
from typing import Any

from unskew.operators.joins import Probe
from unskew.operators.reader import Source
from unskew.scratch_paths import Extent, is_scratch
from unskew.shuffle.runs import SortedRun
from unskew.shuffle.spools import Spool
from unskew.worker.shuffle_reader import ReduceSummary, Span, Stitch
from unskew.worker.shuffle_writer import Spill, ToRuns
from unskew.worker.sinks import Spooled
from unskew.worker.splits import SampledSplit
from unskew.worker.tasks import Pipeline, Rehearsal, Replay, TaskResult, Work


def extents_of(files: Iterable[SortedRun | Spool]) -> list[Extent]:
    return [
        Extent(own.path, own.offsets[0], own.offsets[-1])
        for own in files
        if len(own.offsets) > 1 and is_scratch(own.path)
    ]


def input_extents(work: Work) -> list[Extent]:
    if isinstance(work, Replay):
        return input_extents(work.pipeline)
    if isinstance(work, Rehearsal):
        return source_extents(work.span)
    if not isinstance(work, Pipeline):
        return []
    needs = source_extents(work.source)
    needs += extents_of(own for row in work.rows if isinstance(row, Probe) for own in row.small)
    if isinstance(work.sink, ToRuns):
        needs += map(
            Extent, filter(None, [work.sink.placement.table_path, work.sink.bloom_filter_path])
        )
    return needs


def source_extents(source: Source) -> list[Extent]:
    if isinstance(source, SampledSplit):
        return source_extents(source.split)
    if isinstance(source, Span):
        partners = source.other_side.runs if source.other_side else []
        return extents_of(source.runs + partners + (source.check.runs if source.check else []))
    if isinstance(source, Stitch):
        return extents_of(source.slices)
    split: Any = getattr(source, "split", source)
    if hasattr(split, "spool"):
        return extents_of([split.spool])
    return list(map(Extent, split.scratch_paths))


def spills_of(result: Any) -> list[Spill]:
    written = result.written if isinstance(result, TaskResult) else None
    return [own for own in written if isinstance(own, Spill)] if isinstance(written, list) else []


def spools_of(result: Any) -> Iterator[Spool]:
    """What could be made again only by running a finished reducer again."""
    if isinstance(result, TaskResult):
        if isinstance(result.read, ReduceSummary):
            yield from (spool for _, spool in result.read.slices)
        if isinstance(result.written, Spooled):
            yield result.written.spool
