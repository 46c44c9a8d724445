"""Walks a job's logical plan, phase by phase. Each shuffle's reduce fuses into the next map."""

import itertools
import os
import shutil
import time
from collections.abc import Sequence
from typing import Any

from unskew.errors import storage_errors
from unskew.formats.splits import Piece
from unskew.operators.logical import Branch, Items, Limited, Text
from unskew.operators.sinks import Sink, ToFirst, ToSpool
from unskew.operators.sources import Span, TextSplit
from unskew.operators.work import Pipeline, Unpack
from unskew.reporting.steps import StepLog
from unskew.runtime.coordinator import Submission
from unskew.runtime.feeds import Feed, Packed, Splitter
from unskew.runtime.partitioning import Partitioning
from unskew.runtime.phases import Phases
from unskew.runtime.program import Program
from unskew.shuffle.keys import check_order
from unskew.shuffle.spools import Spool

_LARGEST_PIECE = 32 << 20


class Execution:
    def __init__(self, program: Program, phases: Phases, folder: str, workers: int, memory: int):
        self.program, self.phases, self.workers, self.memory = program, phases, workers, memory
        self.steps: list[StepLog] = []
        self._folders = (f"{folder}/{number}" for number in itertools.count())

    def new_folder(self) -> str:
        folder = next(self._folders)
        with storage_errors(folder):
            os.mkdir(folder)
        return folder

    def feeds(self, branches: Sequence[Branch], may_unpack: bool = True) -> list[Feed]:
        """Runs all that must come before the branches can be read."""
        splitter = self._splitter(sum(self.program.weight_of(origin) for origin, _ in branches))
        feeds = []
        for origin, rows in branches:
            if isinstance(origin, Text):
                files = self.program.files_of(origin)
                own = [Feed(split) for split in splitter.of_text(origin, files, may_unpack)]
            elif isinstance(origin, Items):
                spools = [self.program.spool_of(origin)]
                own = [Feed(split) for split in splitter.of_spools(spools, is_items=True)]
            elif isinstance(origin, Limited):
                own = self._first(origin)
            else:
                own = Partitioning(self, origin.operation).shuffle(self.feeds(origin.branches))
            places = tuple(map(self.program.place_of, rows))
            feeds += [feed._replace(rows=places) for feed in own]
        return feeds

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
        ended_s = time.monotonic()
        written = []
        for task in tasks:
            feed = feeds[task.rank[0]]
            if feed.step is not None:
                reduced, commit = task.result.read, task.commit
                feed.step.add_reduce(
                    commit.worker, reduced.records, reduced.size, commit.done.seconds, ended_s
                )
                if reduced.ends is not None:
                    if feed.step.last_key is not None:
                        check_order(feed.step.last_key, reduced.ends[0], feed.step.descending)
                    feed.step.last_key = reduced.ends[1]
            if task.result is not None:
                written.append((feed, task.result.written))
        return written

    def _submission(self, feed: Feed, sink: Sink) -> Submission:
        if isinstance(feed.source, Packed):
            return self._unpacking(feed.source, self.new_folder())
        return Submission(Pipeline(feed.source, feed.rows, sink), feed.source.cost, feed.worker)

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

    def _first(self, limited: Limited) -> list[Feed]:
        """Reads in waves that double, so that it stops soon after it has enough."""
        wanted = limited.most
        feeds = self.feeds(limited.branches, may_unpack=False) if wanted else []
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

    def _splitter(self, total: int) -> Splitter:
        return Splitter(total, self.workers, self.program.options.split_size)


def _drop_pieces(submission: Submission) -> None:
    if isinstance(submission.work, Pipeline) and isinstance(submission.work.source, TextSplit):
        for piece in submission.work.source.pieces:
            if piece.unpacked is not None:
                with storage_errors(piece.unpacked):
                    os.unlink(piece.unpacked)


def _release(feeds: Sequence[Feed]) -> None:
    for folder in {feed.folder for feed in feeds if feed.folder is not None}:
        shutil.rmtree(folder, ignore_errors=True)
