"""Runs a job's feeds into a sink, with the unpacking before and the stitches after."""

import itertools
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from unskew.errors import storage_errors
from unskew.operators.context import MERGE_PERCENT, TABLE_PERCENT
from unskew.operators.needs import source_needs
from unskew.operators.reducing import Reduced, Span, Stitch
from unskew.operators.sinks import Sink, ToFirst, ToParts, ToSpool
from unskew.operators.sources import TextSplit
from unskew.operators.spills import ToRuns
from unskew.operators.table_sources import TableSource
from unskew.operators.work import Packed, Pipeline, Split, Unpack
from unskew.planning import placing
from unskew.reporting.phases import PhaseLog
from unskew.reporting.steps import StepLog
from unskew.runtime.channel import Submission
from unskew.runtime.feeds import Feed, Splitter
from unskew.runtime.files import Files
from unskew.runtime.phases import Finished, Hooks, Phases
from unskew.runtime.program import Program
from unskew.shuffle.cost import COST_PER_S
from unskew.shuffle.keys import check_order

if TYPE_CHECKING:
    from unskew.runtime.journal import Journal

_LARGEST_PIECE = 32 << 20
# A job that may be resumed keeps whole splits and spans, so it has this many for each worker.
_RESUMABLE_UNITS = 16

Value = TypeVar("Value")
OnTask = Callable[[Finished, float], None]


class Execution:
    def __init__(
        self,
        program: Program,
        phases: Phases,
        files: Files,
        folder: str,
        memory: int,
        journal: "Journal | None",
        staging: str | None,
    ) -> None:
        self.program, self.phases, self.files, self.memory = program, phases, files, memory
        self.journal, self.staging = journal, staging  # that of an output on a disk
        # The plan of a job that may be resumed must not change with the engine.
        self._planned_workers = journal and journal.decide(
            "workers", lambda: len(phases.census.nodes)
        )
        self.steps: list[StepLog] = []
        self._folders = (f"{folder}/{number}" for number in itertools.count())

    @property
    def workers(self) -> int:
        return self._planned_workers or len(self.phases.census.nodes)

    @property
    def units_per_worker(self) -> int:
        return 1 if self.journal is None else _RESUMABLE_UNITS

    def decide(self, name: str, make: Callable[[], Value]) -> Value:
        return make() if self.journal is None else self.journal.decide(name, make)

    def new_folder(self, folder: str | None = None) -> str:
        folder = folder or next(self._folders)
        with storage_errors(folder):
            os.makedirs(folder, exist_ok=True)
        return folder

    def release(self, feeds: Sequence[Feed]) -> None:
        if self.phases.keeps_inputs:
            return
        for folder in {feed.folder for feed in feeds if feed.folder is not None}:
            self.files.release(folder)

    def drain(
        self, name: str, feeds: Sequence[Feed], sink: Sink, on_task: OnTask | None = None
    ) -> list[tuple[Feed, Any]]:
        """Reads the feeds for the last time. Returns what the sink gave for each, in order."""
        written = self.pour(name, feeds, sink, on_task)
        self.release(feeds)
        return written

    def rereadable(self, feeds: Sequence[Feed]) -> list[Feed]:
        """The same records as splits, so that sampling them repeats no reducer and no unpacking."""
        splits: list[Feed] = []
        for stretch in _alike(self._unpacked(feeds)):
            feed, spans = stretch[0], [own._replace(rows=()) for own in stretch]
            if isinstance(feed.source, Span):
                folder, is_table = self.new_folder(), feed.source.recipe.gives_tables
                written = self.pour("reduce", spans, ToSpool(folder, True, is_table))
                spools = [own.spool for _, own in written]
                splitter = self.splitter(sum(spool.size for spool in spools))
                sources = splitter.of_spools(spools, is_table)
                stretch = [Feed(own, feed.rows, folder=folder, side=feed.side) for own in sources]
            splits += stretch
        self.release([feed for feed in feeds if isinstance(feed.source, Span)])
        return splits

    def spooled(self, name: str, feeds: Sequence[Feed]) -> list[Feed]:
        """What the feeds give after their row operations, which thus run only once."""
        folder = self.new_folder()
        spools = [own.spool for _, own in self.drain(name, feeds, ToSpool(folder, True))]
        splits = self.splitter(sum(spool.size for spool in spools)).of_spools(spools, False)
        return [Feed(split, folder=folder) for split in splits]

    def pour(
        self, name: str, feeds: Sequence[Feed], sink: Sink, on_task: OnTask | None = None
    ) -> list[tuple[Feed, Any]]:
        if self.journal is None or isinstance(sink, ToRuns):
            outputs = self.tasks(name, feeds, sink, on_task)
            return [(feed, task.result.written) for feed, task in outputs]
        from unskew.runtime.resuming import pour_resumably

        return pour_resumably(self, self.journal, name, self._unpacked(feeds), sink)

    def tasks(
        self, name: str, feeds: Sequence[Feed], sink: Sink, on_task: OnTask | None
    ) -> list[tuple[Feed, Finished]]:
        announced: set[tuple[int, int]] = set()

        def map_piece(place: int, numbered: tuple[int, Split]) -> Submission | None:
            number, split = numbered
            if (place, number) in announced:  # by an attempt that was lost since
                return None
            announced.add((place, number))
            return self._submission(feeds[place]._replace(source=split), sink)

        submissions = [self._submission(feed, sink) for feed in self._placed(feeds)]
        tasks = self.phases.run(name, submissions, Hooks(map_piece, on_task, self._drop_pieces))
        outputs = [(feeds[task.rank[0]], task) for task in tasks if task.result is not None]
        log, steps = self.phases.last_log, {feed.step for feed in feeds}
        log.steps = {number for number, step in enumerate(self.steps, 1) if step in steps}
        outputs = self._stitched(outputs, sink)
        ended_s = time.monotonic()
        for feed, task in outputs:
            if feed.step is not None:
                self._account(feed.step, log, task, ended_s)
        return outputs

    def _stitched(
        self, outputs: list[tuple[Feed, Finished]], sink: Sink
    ) -> list[tuple[Feed, Finished]]:
        """Finishes each divided key, and puts its output after that of its first slice's span."""
        stitches: dict[tuple[StepLog, bytes], tuple[int, Stitch]] = {}
        for place, (feed, task) in enumerate(outputs):
            if feed.step is not None and isinstance(feed.source, Span):
                for key, spool in task.result.read.slices:
                    first = place, Stitch(feed.source.recipe, feed.source.folder, [])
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
        may_cut = not (
            feed.is_whole or isinstance(sink, ToFirst) or isinstance(feed.source, Stitch)
        )
        is_span = isinstance(feed.source, Span)
        merges = is_span or isinstance(feed.source, TableSource)  # whose reader takes as much
        sink = sink._replace(side=feed.side) if isinstance(sink, ToRuns) else sink
        submission = Submission(
            Pipeline(feed.source, feed.rows, sink),
            feed.source.cost,
            feed.worker,
            may_cut=may_cut,
            may_steal=may_cut and self.program.options.partitioner == "auto",
            may_back_up=True,
            is_one_key=feed.is_one_key,
            is_reduce=is_span,
            memory=MERGE_PERCENT * merges + TABLE_PERCENT * isinstance(sink, ToRuns | ToParts),
        )
        return self.near(submission, feed)

    def near(self, submission: Submission, feed: Feed) -> Submission:
        """With the feed's home or, failing that, the node that holds most of it."""
        held = self._held(feed)
        home, size = feed.home, sum(held.values())
        if home is None and held and 2 * max(held.values()) > size:
            home = max(held, key=held.__getitem__)
        if home is None or home not in self.phases.census.nodes.values():
            return submission._replace(size=size, to_fetch=size)
        return submission._replace(homes=(home,), size=size, to_fetch=size - held.get(home, 0))

    def _held(self, feed: Feed) -> dict[int, float]:
        if not self.files.can_be_lost or isinstance(feed.source, Packed):
            return {}
        return self.files.held(source_needs(feed.source))

    def _placed(self, feeds: Sequence[Feed]) -> Sequence[Feed]:
        """Gives spans homes near their bytes, such that all nodes end together."""
        nodes, bytes_per_s = self.phases.census
        workers = Counter(nodes.values())
        free = [f for f in feeds if isinstance(f.source, Span) and f.home is f.worker is None]
        if len(workers) < 2 or not free:
            return feeds
        costs = [feed.source.cost for feed in free]
        homes = placing.place(list(map(self._held, free)), costs, workers, bytes_per_s, COST_PER_S)
        by_feed = dict(zip(map(id, free), homes, strict=True))
        return [feed._replace(home=by_feed.get(id(feed), feed.home)) for feed in feeds]

    def _unpacking(self, packed: Packed, folder: str) -> Submission:
        largest = self.program.options.split_size or _LARGEST_PIECE
        shares = self.workers * self.units_per_worker
        return Submission(Unpack(packed, folder, largest, shares), packed.cost)

    def _unpacked(self, feeds: Sequence[Feed]) -> list[Feed]:
        """With splits in the stead of the files that cannot be entered midway."""
        packed = {n: feed.source for n, feed in enumerate(feeds) if isinstance(feed.source, Packed)}
        if not packed:
            return list(feeds)
        folder, places = self.new_folder(), list(packed)
        splits: dict[int, dict[int, Split]] = {place: {} for place in places}

        def keep(place: int, numbered: tuple[int, Split]) -> None:
            splits[places[place]].setdefault(*numbered)

        self.phases.run(
            "unpack", [self._unpacking(f, folder) for f in packed.values()], Hooks(keep)
        )
        return [
            own
            for place, feed in enumerate(feeds)
            for own in (
                [feed._replace(source=split, folder=folder) for split in splits[place].values()]
                if place in splits
                else [feed]
            )
        ]

    def _account(self, step: StepLog, log: PhaseLog, task: Finished, ended_s: float) -> None:
        reduced: Reduced = task.result.read
        busy_s = task.commit.done.seconds
        worker, ran = task.commit.worker, task.commit.ran
        assert isinstance(ran, Pipeline)
        step.add_reduce(worker, reduced.records, reduced.size, busy_s, ended_s)
        if self.files.can_be_lost:
            remote_share = self.files.remote_share(source_needs(ran.source), worker)
            step.add_fetch(worker, round(reduced.size * remote_share), task.commit.done.fetch_s)
        step.divided_keys.update(key for key, _ in reduced.slices)
        step.drops_keys |= reduced.drops_keys
        if reduced.slowest_key is not None:
            seconds, records, label = reduced.slowest_key
            step.add_whole_key(min(seconds, busy_s), records, label)  # its clock ran through pauses
            log.add_whole_key(min(seconds, busy_s), label, worker)
        if reduced.ends is not None:
            if step.last_key is not None:
                check_order(step.last_key, reduced.ends[0], step.descending)
            step.last_key = reduced.ends[1]

    def _drop_pieces(self, submission: Submission) -> None:
        if self.phases.keeps_inputs:
            return
        work = submission.work
        if isinstance(work, Pipeline) and isinstance(work.source, TextSplit | TableSource):
            self.files.release_files(work.source.scratch_paths)

    def splitter(self, total: float, reads_all: bool = True) -> Splitter:
        options = self.program.options
        steals = reads_all and options.partitioner == "auto"
        return Splitter(total, self.workers * self.units_per_worker, options.split_size, steals)


def _alike(feeds: Sequence[Feed]) -> list[list[Feed]]:
    """The stretches of feeds that differ only in what they read."""
    stretches = itertools.groupby(feeds, lambda f: (type(f.source), f.step, f.rows, f.side))
    return [list(stretch) for _, stretch in stretches]
