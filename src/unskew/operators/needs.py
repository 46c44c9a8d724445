"""The scratch files that a task reads, which its node must fetch, and those that it leaves."""

from collections.abc import Iterable, Iterator
from typing import Any

from unskew.operators.joins import Probe
from unskew.operators.reducing import Reduced, Span, Stitch
from unskew.operators.sinks import Spooled
from unskew.operators.sources import Sample
from unskew.operators.spills import Spill, ToRuns
from unskew.operators.work import Outcome, Pipeline, Rehearsal, Replay, Source, Work
from unskew.scratch_paths import Extent, is_scratch
from unskew.shuffle.runs import Run
from unskew.shuffle.spools import Spool


def extents_of(files: Iterable[Run | Spool]) -> list[Extent]:
    return [
        Extent(own.path, own.offsets[0], own.offsets[-1])
        for own in files
        if len(own.offsets) > 1 and is_scratch(own.path)
    ]


def needs_of(work: Work) -> list[Extent]:
    if isinstance(work, Replay):
        return needs_of(work.pipeline)
    if isinstance(work, Rehearsal):
        return source_needs(work.span)
    if not isinstance(work, Pipeline):
        return []
    needs = source_needs(work.source)
    needs += extents_of(own for row in work.rows if isinstance(row, Probe) for own in row.small)
    if isinstance(work.sink, ToRuns):
        needs += map(Extent, filter(None, [work.sink.placement.table_path, work.sink.sieve_path]))
    return needs


def source_needs(source: Source) -> list[Extent]:
    if isinstance(source, Sample):
        return source_needs(source.split)
    if isinstance(source, Span):
        partners = source.partners.runs if source.partners else []
        return extents_of(source.runs + partners + (source.check.runs if source.check else []))
    if isinstance(source, Stitch):
        return extents_of(source.slices)
    split = getattr(source, "split", source)
    if hasattr(split, "spool"):
        return extents_of([split.spool])
    return list(map(Extent, split.scratch_paths))


def spills_of(result: Any) -> list[Spill]:
    written = result.written if isinstance(result, Outcome) else None
    return [own for own in written if isinstance(own, Spill)] if isinstance(written, list) else []


def spools_of(result: Any) -> Iterator[Spool]:
    """What could be made again only by running a finished reducer again."""
    if isinstance(result, Outcome):
        if isinstance(result.read, Reduced):
            yield from (spool for _, spool in result.read.slices)
        if isinstance(result.written, Spooled):
            yield result.written.spool
