"""Walks a job's logical plan, phase by phase. Each shuffle's reduce fuses into the next map."""

import itertools
import os
import shutil
import time
from collections.abc import Sequence
from typing import Any

from unskew.errors import storage_errors
from unskew.formats.splits import Piece, whole
from unskew.operators.context import MERGE_PERCENT, TABLE_PERCENT
from unskew.operators.reducing import Reduced, Span, Stitch
from unskew.operators.sinks import Sink, ToFirst, ToSpool
from unskew.operators.sources import TextSplit
from unskew.operators.spills import ToRuns
from unskew.operators.work import Pipeline, Unpack
from unskew.reporting.steps import StepLog
from unskew.runtime.coordinator import Submission
from unskew.runtime.feeds import Feed, Packed, Splitter
from unskew.runtime.partitioning import Partitioning
from unskew.runtime.phases import Finished, Phases
from unskew.runtime.program import Files, First, Program, Step, Strand
from unskew.shuffle.keys import check_order
from unskew.shuffle.spools import Spool

_LARGEST_PIECE = 32 << 20


class Execution:
    def __init__(
        self,
        program: Program,
        items: dict[int, Spool],
        phases: Phases,
        folder: str,
        workers: int,
        memory: int,
    ) -> None:
        self.program, self.phases, self.workers, self.memory = program, phases, workers, memory
        self._items = items
        self.steps: list[StepLog] = []
        self._folders = (f"{folder}/{number}" for number in itertools.count())

    def new_folder(self) -> str:
        folder = next(self._folders)
        with storage_errors(folder):
            os.mkdir(folder)
        return folder

    def feeds(self, strands: Sequence[Strand], reads_all: bool = True) -> list[Feed]:
        """Runs all that must come before the strands can be read.

        Unless the caller `reads_all`, each feed stands alone: none needs unpacking or a stitch.
        """
        splitter = self._splitter(sum(self._weight_of(place) for place, _ in strands), reads_all)
        feeds = []
        for place, rows in strands:
            origin = self.program.origins[place]
            if isinstance(origin, Files):
                own = [Feed(split) for split in splitter.of_text(*origin, reads_all)]
            elif isinstance(origin, First):
                own = self._first(origin)
            elif isinstance(origin, Step):
                own = Partitioning(self, origin, reads_all).shuffle(self.feeds(origin.strands))
            else:
                spools = [self._items[place]] if place in self._items else []
                own = [Feed(split) for split in splitter.of_spools(spools, is_items=True)]
            feeds += [feed._replace(rows=rows) for feed in own]
        return feeds

    def _weight_of(self, place: int) -> int:
        if isinstance(origin := self.program.origins[place], Files):
            return sum(whole(file).weight for file in origin.files)
        return self._items[place].size if place in self._items else 0

    def drain(self, name: str, feeds: Sequence[Feed], sink: Sink) -> list[tuple[Feed, Any]]:
        """Reads the feeds for the last time. Returns what the sink gave for each, in order."""
        written = self._pour(name, feeds, sink)
        _release(feeds)
        return written

    def rereadable(self, feeds: Sequence[Feed]) -> list[Feed]:
        """The same records as splits, so that sampling them repeats no reducer and no unpacking."""
        splits: list[Feed] = []
        for (kind, rows), group in itertools.groupby(feeds, lambda f: (type(f.source), f.rows)):
            if kind is Span:
                folder = self.new_folder()
                spans = [feed._replace(rows=()) for feed in group]
                written = self._pour("reduce", spans, ToSpool(folder, divisible=True))
                own = self._spool_feeds([spool for _, spool in written], folder)
            elif kind is Packed:
                own = self._unpack(
                    [feed.source for feed in group if isinstance(feed.source, Packed)]
                )
            else:
                own = list(group)
            splits += [feed._replace(rows=rows) for feed in own]
        _release([feed for feed in feeds if isinstance(feed.source, Span)])
        return splits

    def _pour(self, name: str, feeds: Sequence[Feed], sink: Sink) -> list[tuple[Feed, Any]]:
        announced: set[tuple[int, int]] = set()

        def map_piece(place: int, piece: Piece) -> Submission | None:
            packed = feeds[place].source
            assert isinstance(packed, Packed)
            if (place, piece.start) in announced:  # by an attempt that was lost since
                return None
            announced.add((place, piece.start))
            return self._submission(Feed(packed.split_of(piece), feeds[place].rows), sink)

        submissions = [self._submission(feed, sink) for feed in feeds]
        tasks = self.phases.run(name, submissions, follow_up=map_piece, on_commit=_drop_pieces)
        outputs = [(feeds[task.rank[0]], task) for task in tasks if task.result is not None]
        outputs = self._stitched(outputs, sink)
        ended_s = time.monotonic()
        for feed, task in outputs:
            if feed.step is not None:
                _account(feed.step, task, ended_s)
        return [(feed, task.result.written) for feed, task in outputs]

    def _stitched(
        self, outputs: list[tuple[Feed, Finished]], sink: Sink
    ) -> list[tuple[Feed, Finished]]:
        """Finishes each divided key, and puts its output after that of its first slice's span."""
        stitches: dict[tuple[StepLog, bytes], tuple[int, Stitch]] = {}
        for place, (feed, task) in enumerate(outputs):
            if feed.step is not None and isinstance(feed.source, Span):
                for key, spool in task.result.read.slices:
                    first = place, Stitch(feed.source.operation, [])
                    stitches.setdefault((feed.step, key), first)[1].slices.append(spool)
        if not stitches:
            return outputs
        submissions = [
            self._submission(outputs[place][0]._replace(source=stitch), sink)
            for place, stitch in stitches.values()
        ]
        places = [place for place, _ in stitches.values()]
        stitched = dict(zip(places, self.phases.run("merge", submissions), strict=True))
        return [
            (feed, own)
            for place, (feed, task) in enumerate(outputs)
            for own in ([task, stitched[place]] if place in stitched else [task])
        ]

    def _submission(self, feed: Feed, sink: Sink) -> Submission:
        if isinstance(feed.source, Packed):
            return self._unpacking(feed.source, self.new_folder())
        may_cut = not isinstance(sink, ToFirst) and not isinstance(feed.source, Stitch)
        is_span = isinstance(feed.source, Span)
        return Submission(
            Pipeline(feed.source, feed.rows, sink),
            feed.source.cost,
            feed.worker,
            may_cut=may_cut,
            may_steal=may_cut and self.program.options.partitioner == "auto",
            may_back_up=True,
            is_one_key=feed.is_one_key,
            is_reduce=is_span,
            memory=MERGE_PERCENT * is_span + TABLE_PERCENT * isinstance(sink, ToRuns),
        )

    def _unpacking(self, packed: Packed, folder: str) -> Submission:
        largest = self.program.options.split_size or _LARGEST_PIECE
        work = Unpack(packed.file, packed.text.form, folder, largest, self.workers)
        return Submission(work, packed.cost)

    def _unpack(self, files: Sequence[Packed]) -> list[Feed]:
        folder = self.new_folder()
        pieces: dict[tuple[int, int], Piece] = {}

        def keep(place: int, piece: Piece) -> None:
            pieces[place, piece.start] = piece

        self.phases.run("unpack", [self._unpacking(file, folder) for file in files], follow_up=keep)
        return [
            Feed(files[place].split_of(pieces[place, start]), folder=folder)
            for place, start in sorted(pieces)
        ]

    def _first(self, limited: First) -> list[Feed]:
        """Reads in waves that double, so that it stops soon after it has enough."""
        wanted = limited.most
        feeds = self.feeds(limited.strands, reads_all=False) if wanted else []
        folder, spools, read = self.new_folder(), [], 0
        while wanted and read < len(feeds):
            wave = feeds[read : read + (max(self.workers, read) if read else 1)]
            read += len(wave)
            for _, (spool, failure) in self._pour("limit", wave, ToFirst(folder, wanted)):
                spools.append(spool.first(wanted))
                wanted -= spools[-1].length
                if wanted and failure is not None:
                    raise failure.error()
        _release(feeds)
        return self._spool_feeds(spools, folder)

    def _spool_feeds(self, spools: Sequence[Spool], folder: str) -> list[Feed]:
        splitter = self._splitter(sum(spool.size for spool in spools))
        return [Feed(split, folder=folder) for split in splitter.of_spools(spools)]

    def _splitter(self, total: int, reads_all: bool = True) -> Splitter:
        options = self.program.options
        steals = reads_all and options.partitioner == "auto"
        return Splitter(total, self.workers, options.split_size, steals)


def _account(step: StepLog, task: Finished, ended_s: float) -> None:
    reduced: Reduced = task.result.read
    busy_s = task.commit.done.seconds
    step.add_reduce(task.commit.worker, reduced.records, reduced.size, busy_s, ended_s)
    step.divided_keys.update(key for key, _ in reduced.slices)
    if reduced.slowest_key is not None:
        seconds, records, label = reduced.slowest_key
        step.add_whole_key(min(seconds, busy_s), records, label)  # its clock ran through pauses
    if reduced.ends is not None:
        if step.last_key is not None:
            check_order(step.last_key, reduced.ends[0], step.descending)
        step.last_key = reduced.ends[1]


def _drop_pieces(submission: Submission) -> None:
    if isinstance(submission.work, Pipeline) and isinstance(submission.work.source, TextSplit):
        for piece in submission.work.source.pieces:
            if piece.unpacked is not None:
                with storage_errors(piece.unpacked):
                    os.unlink(piece.unpacked)


def _release(feeds: Sequence[Feed]) -> None:
    for folder in {feed.folder for feed in feeds if feed.folder is not None}:
        shutil.rmtree(folder, ignore_errors=True)
