"""Makes lost scratch files again, by running the tasks that wrote them.

A replayed run must equal the lost one byte for byte. Then it takes that one's place, and every
index, cut and finished task stays valid. Otherwise its phase starts over, so the two never mix.

A task whose input is lost is withdrawn until that input is back. A replay gets the ranges, the
memory and the seed of the first run. The same keys and counts would not be enough, because catalogs
hold offsets and cuts hold ordinals. Spools are not replayed but copied to a second node, since
making one again would repeat a finished reducer.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from unskew.driver.channel import Announced, Blocked, Committed, Submission
from unskew.driver.files import ScratchFiles
from unskew.frozen import frozen
from unskew.node.protocol import Done
from unskew.worker.run_merging import MergeRuns
from unskew.worker.scratch_files import spills_of
from unskew.worker.tasks import Pipeline, Replay, Unpacked

Resubmit = Callable[[Submission], None]


class StartOver(Exception):
    """The phase that wrote this file must run again, and so must all that rests on it."""

    def __init__(self, path: str, differing: str | None = None) -> None:
        # The work whose replay differed, if that is the cause.
        self.path, self.differing = path, differing


@frozen(eq=False, kw_only=True)
class _Producer:
    """A task that wrote scratch files, as it must be submitted to write them again."""

    submission: Submission
    # By the number of the run or of the unpacked split: its paths, and a run's digest.
    outputs: dict[int, tuple[list[str], int | None]] = field(default_factory=dict)
    attempt: int = 0  # that wrote the runs


@dataclass
class Lineage:
    """What all the phases of a job know of where its scratch files came from."""

    producers: dict[str, _Producer] = field(default_factory=dict)
    # The replays that have taken the place of each attempt.
    replayed: dict[int, list[Done]] = field(default_factory=lambda: defaultdict(list))
    replays: int = 0
    # The tasks that wrote runs. Few jobs lose any, so these join `producers` only then.
    unindexed: list[tuple[Submission, Committed]] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def producer_of(self, path: str) -> _Producer | None:
        with self._lock:
            while self.unindexed:
                submission, commit = self.unindexed.pop()
                spills = spills_of(commit.done.result)
                producer = _Producer(
                    submission=replay_of(submission, commit),
                    outputs={n: ([spill.path], spill.digest) for n, spill in enumerate(spills)},
                    attempt=commit.done.attempt,
                )
                self.producers.update((spill.path, producer) for spill in spills)
        return self.producers.get(path)


def replay_of(submission: Submission, commit: Committed) -> Submission:
    """Of one task that came of the submission, as its cuts have left it."""
    if isinstance(commit.ran, MergeRuns):
        merge = commit.ran._replace(is_replay=True)
        return Submission(work=merge, cost=submission.cost, memory=submission.memory)
    ran = commit.ran.pipeline if isinstance(commit.ran, Replay) else commit.ran
    assert isinstance(ran, Pipeline)
    replay = Replay(ran, commit.done.conditions)
    return Submission(work=replay, cost=ran.source.cost, may_back_up=True, memory=submission.memory)


class Recovery:
    """Of one phase. Runs have a single reader, so no two phases replay the same task."""

    def __init__(
        self, lineage: Lineage, files: ScratchFiles, submit: Callable[[Submission], int]
    ) -> None:
        self._lineage, self._files, self._submit = lineage, files, submit
        self._unpackings: dict[int, _Producer] = {}  # by task
        self._replays: dict[int, _Producer] = {}  # by task
        self._replaying: set[_Producer] = set()
        self._waiting: list[tuple[list[str], Submission, Resubmit]] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._replays or self._waiting)

    def note_commit(self, submission: Submission, commit: Committed) -> None:
        if self._files.can_be_lost and spills_of(commit.done.result):
            self._lineage.unindexed.append((submission, commit))

    def note_split(self, submission: Submission, announced: Announced) -> None:
        if self._files.can_be_lost:
            producer = self._unpackings.setdefault(announced.task, _Producer(submission=submission))
            assert isinstance(announced.news, Unpacked)
            self._take_split(producer, announced.news)

    def _take_split(self, producer: _Producer, unpacked: Unpacked) -> None:
        copies = list(unpacked.split.scratch_paths)
        paths, _ = producer.outputs.setdefault(unpacked.number, (copies, None))
        for first, copy in zip(paths, copies, strict=True):
            self._lineage.producers[first] = producer
            if self._files.is_lost(first):
                self._files.replace(first, copy)
        self._restore()

    def hold(self, submission: Submission, lost: Iterable[str], resubmit: Resubmit) -> None:
        """Submits it again once the lost files are back."""
        self._waiting.append((list(lost), submission, resubmit))
        self._restore()

    def owns(self, task: int) -> bool:
        return task in self._replays

    def receive(self, news: Committed | Announced | Blocked) -> None:
        """Of one of its own tasks."""
        producer = self._replays[news.task]
        if isinstance(news, Announced):
            assert isinstance(news.news, Unpacked)
            return self._take_split(producer, news.news)
        del self._replays[news.task]
        if isinstance(news, Blocked):
            return self.hold(producer.submission, news.lost, partial(self._launch, producer))
        self._replaying.remove(producer)
        if isinstance(producer.submission.work, Replay | MergeRuns):
            spills, outputs = spills_of(news.done.result), producer.outputs.values()
            if [spill.digest for spill in spills] != [digest for _, digest in outputs]:
                [path], _ = producer.outputs[0]
                raise StartOver(path, str(producer.submission.work))
            for spill, ([path], _) in zip(spills, outputs, strict=True):
                self._files.replace(path, spill.path)
            self._lineage.replayed[producer.attempt].append(news.done)
        return self._restore()

    def _restore(self) -> None:
        waiting, self._waiting = self._waiting, []
        for paths, submission, resubmit in waiting:  # which grows by the replays
            if not (lost := list(filter(self._files.is_lost, paths))):
                resubmit(submission)
                continue
            self._waiting.append((lost, submission, resubmit))
            for path in lost:
                if (producer := self._lineage.producer_of(path)) is None:
                    raise StartOver(path)
                if producer not in self._replaying:
                    self._replaying.add(producer)
                    self._lineage.replays += 1
                    inputs, launch = (
                        self._discarded_inputs(producer),
                        partial(self._launch, producer),
                    )
                    waiting.append((inputs, producer.submission, launch))

    def _discarded_inputs(self, producer: _Producer) -> list[str]:
        """A merge's sources were removed when it committed, so their maps must run again first."""
        if not isinstance(work := producer.submission.work, MergeRuns):
            return []
        self._files.note_discarded(paths := [source.path for source in work.sources])
        return paths

    def _launch(self, producer: _Producer, submission: Submission) -> None:
        self._replays[self._submit(submission)] = producer
