"""The scratch files that a task reads, which its node must fetch, and those that it leaves."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, cast

from unskew.operators.join.spec import BroadcastJoin
from unskew.operators.reader import Source
from unskew.scratch_paths import Extent, is_scratch
from unskew.shuffle.spools import Spool
from unskew.worker.key_ranges import KeyRange
from unskew.worker.run_merging import MergeRuns
from unskew.worker.shards import Shard
from unskew.worker.shuffle_reader import ReduceSummary, Span, Stitch
from unskew.worker.shuffle_writer import ToRuns
from unskew.worker.sinks import Spooled
from unskew.worker.spills import Spill, StoredSpill
from unskew.worker.splits import SampledSplit
from unskew.worker.tasks import Pipeline, Rehearsal, Replay, TaskResult, Work, WorkResult

_SPILLS = Spill, StoredSpill


def extents_of(files: Iterable[Spool]) -> list[Extent]:
    return [
        Extent(file.path, file.offsets[0], file.offsets[-1])
        for file in files
        if len(file.offsets) > 1 and is_scratch(file.path)
    ]


def span_of(work: Work) -> Span | None:
    """The span that it reads, whose runs its node finds through the catalog."""
    work = work.pipeline if isinstance(work, Replay) else work
    if isinstance(work, Rehearsal):
        return work.span
    return work.source if isinstance(work, Pipeline) and isinstance(work.source, Span) else None


def input_extents(work: Work) -> list[Extent]:
    if isinstance(work, Replay):
        return input_extents(work.pipeline)
    if isinstance(work, Rehearsal):
        return source_extents(work.span)
    if isinstance(work, MergeRuns):
        return [source.extent for source in work.sources]
    if not isinstance(work, Pipeline):
        return []
    extents = source_extents(work.source)
    extents += extents_of(
        spool
        for probe in work.operators
        if isinstance(probe, BroadcastJoin)
        for spool in probe.small
    )
    if isinstance(work.sink, ToRuns):
        extents += map(
            Extent, filter(None, [work.sink.placement.table_path, work.sink.bloom_filter_path])
        )
    return extents


def source_extents(source: Source) -> list[Extent]:
    if isinstance(source, SampledSplit):
        return source_extents(source.split)
    if isinstance(source, Span):
        return [source.catalog]
    if isinstance(source, Stitch):
        return extents_of(source.slices)
    if isinstance(source, Shard):
        return extents_of(source.spools)
    if isinstance(source, KeyRange):
        return extents_of(chain(source.slices, *source.earlier))
    split: Any = getattr(source, "split", source)
    if hasattr(split, "spool"):
        return extents_of([split.spool])
    return list(map(Extent, split.scratch_paths))


def spills_of(result: WorkResult) -> Sequence[Spill | StoredSpill]:
    if isinstance(result, Spill):
        return [result]
    written = result.written if isinstance(result, TaskResult) else None
    are_spills = isinstance(written, list) and written and isinstance(written[0], _SPILLS)
    return cast(list[Spill | StoredSpill], written) if are_spills else []


def spools_of(result: WorkResult) -> Iterator[Spool]:
    """Yields the spools that only running a finished reducer again could replace."""
    if isinstance(result, TaskResult):
        if isinstance(result.read, ReduceSummary):
            yield from (spool for _, spool in result.read.slices)
        if isinstance(result.written, Spooled):
            yield result.written.spool
        if result.backlog is not None:
            yield result.backlog.source.spool
