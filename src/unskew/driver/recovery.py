"""Makes lost scratch files again, by running the tasks that wrote them.

A replayed run must equal the lost one byte for byte. Then it takes that one's place, and every
index, cut and finished task stays valid. Otherwise its phase starts over, so the two never mix.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from os.path import basename
from typing import Any, NamedTuple

from unskew.driver.channel import Announced, Blocked, Committed, Submission
from unskew.driver.files import ScratchFiles
from unskew.errors import StorageError
from unskew.node.protocol import Done
from unskew.worker.scratch_files import spills_of
from unskew.worker.tasks import Pipeline, Replay

Resubmit = Callable[[Submission], None]


class StartOver(Exception):
    def __init__(self, phase: int, differing: str | None = None) -> None:
        # The work whose replay differed, if that is the cause.
        self.phase, self.differing = phase, differing


class _Origin(NamedTuple):
    submission: Submission
    # By the number of the run or of the unpacked piece: its paths, and a run's digest.
    outputs: dict[int, tuple[list[str], int | None]]
    attempt: int = 0  # that wrote the runs


def replay_of(submission: Submission, commit: Committed) -> Submission:
    """Of one task that came of the submission, as its cuts have left it."""
    ran = commit.ran.pipeline if isinstance(commit.ran, Replay) else commit.ran
    assert isinstance(ran, Pipeline)
    replay = Replay(ran, commit.done.conditions)
    return Submission(replay, ran.source.cost, may_back_up=True, memory=submission.memory)


class Recovery:
    def __init__(self, files: ScratchFiles, submit: Callable[[Submission], int]) -> None:
        self._files, self._submit = files, submit
        self._origins: dict[str, _Origin] = {}
        self._unpackings: dict[int, _Origin] = {}  # by task
        # Attempts are numbered in turn, and a file is named after its attempt.
        self._attempts_before_phases: list[int] = []
        self._phase_numbers: list[int] = []  # of which one may come up again
        self._replayed: dict[int, list[Done]] = defaultdict(list)  # by the first attempt
        self._replays: dict[int, _Origin] = {}  # by task
        self._replaying: set[int] = set()
        self._waiting: list[tuple[list[str], Submission, Resubmit]] = []
        self.replays = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._replays or self._waiting)

    def begin_phase(self, number: int, last_attempt: int) -> None:
        self._attempts_before_phases.append(last_attempt)
        self._phase_numbers.append(number)
        self._replays, self._replaying, self._waiting = {}, set(), []

    def phase_of(self, path: str) -> int:
        attempt = basename(path).partition("-")[0]
        if not attempt.isdigit() or int(attempt) <= self._attempts_before_phases[0]:
            raise StorageError(
                f"{path!r}, which held items or a cache, is lost with all its copies; "
                "run the job on a new Engine"
            )
        return self._phase_numbers[bisect_left(self._attempts_before_phases, int(attempt)) - 1]

    def replays_of(self, attempt: int) -> list[Done]:
        return self._replayed.get(attempt, [])

    def note_commit(self, submission: Submission, commit: Committed) -> None:
        if self._files.can_be_lost and isinstance(commit.ran, Pipeline | Replay):
            spills = spills_of(commit.done.result)
            outputs = {n: ([spill.run.path], spill.digest) for n, spill in enumerate(spills)}
            origin = _Origin(replay_of(submission, commit), dict(outputs), commit.done.attempt)
            self._origins.update((spill.run.path, origin) for spill in spills)

    def note_piece(self, submission: Submission, announced: Announced) -> None:
        if self._files.can_be_lost:
            origin = self._unpackings.setdefault(announced.task, _Origin(submission, {}))
            self._take_piece(origin, announced.news)

    def _take_piece(self, origin: _Origin, numbered: tuple[int, Any]) -> None:
        number, split = numbered
        paths, _ = origin.outputs.setdefault(number, (list(split.scratch_paths), None))
        for first, copy in zip(paths, split.scratch_paths, strict=True):
            self._origins[first] = origin
            if self._files.is_lost(first):
                self._files.replace(first, copy)
        self._restore()

    def hold(self, submission: Submission, lost: Iterable[str], resubmit: Resubmit) -> None:
        """Submits it again once the lost files are back."""
        self._waiting.append((list(lost), submission, resubmit))
        self._restore()

    def owns(self, task: int) -> bool:
        return task in self._replays

    def hear(self, message: Committed | Announced | Blocked) -> None:
        """Of one of its own tasks."""
        origin = self._replays[message.task]
        if isinstance(message, Announced):
            return self._take_piece(origin, message.news)
        del self._replays[message.task]
        if isinstance(message, Blocked):
            return self.hold(origin.submission, message.lost, lambda _: self._launch(origin))
        self._replaying.remove(id(origin))
        if isinstance(origin.submission.work, Replay):
            spills = spills_of(message.done.result)
            if [spill.digest for spill in spills] != [own for _, own in origin.outputs.values()]:
                [path], _ = origin.outputs[0]
                raise StartOver(self.phase_of(path), str(origin.submission.work))
            for spill, ([path], _) in zip(spills, origin.outputs.values(), strict=True):
                self._files.replace(path, spill.run.path)
            self._replayed[origin.attempt].append(message.done)
        return self._restore()

    def _restore(self) -> None:
        waiting, self._waiting = self._waiting, []
        for paths, submission, resubmit in waiting:
            if not (lost := list(filter(self._files.is_lost, paths))):
                resubmit(submission)
                continue
            self._waiting.append((lost, submission, resubmit))
            for path in lost:
                if (origin := self._origins.get(path)) is None:
                    raise StartOver(self.phase_of(path))
                if id(origin) not in self._replaying:
                    self._replaying.add(id(origin))
                    self.replays += 1
                    self._launch(origin)

    def _launch(self, origin: _Origin) -> None:
        self._replays[self._submit(origin.submission)] = origin
