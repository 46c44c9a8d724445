"""Turns the commands that the coordinator carries out for one job into that job's timeline."""

import threading
import time
from typing import Any, NamedTuple

from unskew.node.node import Died
from unskew.node.protocol import Done, Failed
from unskew.reporting.phases import PhaseLog
from unskew.reporting.timeline import Bar, Event, Timeline
from unskew.scheduling import events

_CUTS = {"steals": "steal", "checkpoints": "checkpoint", "preemptions": "preemption"}
_LONGEST_LINE = 150


class _Open(NamedTuple):
    phase: int
    worker: int
    start_s: float | None  # None while it is paused
    began: str
    from_worker: int | None = None
    earlier_s: float = 0  # that it ran before its pauses


class Recorder:
    def __init__(self) -> None:
        self._started_s, self._timeline = time.monotonic(), Timeline()
        self._phases: list[PhaseLog] = []
        self._running: dict[int, PhaseLog] = {}
        self._open: dict[int, _Open] = {}  # by attempt
        # Why each queued task that is not a new one exists, and the worker that it comes from.
        self._causes: dict[int, tuple[str, int]] = {}
        self._peaks: dict[int, int] = {}  # of memory, by worker
        # A node may be lost while the job's thread makes the report.
        self._lock = threading.Lock()

    def now_s(self) -> float:
        return time.monotonic() - self._started_s

    def begin_phase(self, name: str, may_cut: bool, may_steal: bool) -> tuple[int, PhaseLog]:
        """With the number that the phase's tasks must carry."""
        with self._lock:
            number, log = len(self._phases), PhaseLog(name, self.now_s(), may_cut, may_steal)
            self._phases.append(log)
            self._running[number] = log
        return number, log

    def end_phase(self, number: int) -> None:
        self._running.pop(number).end_s = self.now_s()

    def launch(
        self, attempt: int, task: events.Task, worker: int, is_backup: bool, is_replay: bool
    ) -> None:
        began, source = self._causes.pop(task.id, ("replay" if is_replay else "new", None))
        if is_backup:
            began, source = "backup", None
        if began in ("backup", "replay"):
            self._note(began, worker)
        self._open[attempt] = _Open(task.phase, worker, self.now_s(), began, source)

    def divide(self, attempt: int, divide: events.Divide) -> None:
        kind, worker = _CUTS[divide.reason], self._open[attempt].worker
        self._causes[divide.tail.id] = kind, worker
        self._note(kind, worker)

    def pause(self, attempt: int) -> None:
        phase, worker, *_ = self._open[attempt]
        self._open[attempt] = _Open(
            phase, worker, None, "resume", None, self._end(attempt, "paused")
        )
        self._note("pause", worker)

    def resume(self, attempt: int, worker: int) -> None:
        self._open[attempt] = self._open[attempt]._replace(worker=worker, start_s=self.now_s())

    def kill(self, attempt: int) -> None:
        self._end(attempt, "killed")

    def conclude(
        self,
        command: events.Commit | events.Retry | events.Withdraw | events.FailJob,
        cause: object,
    ) -> int:
        """Returns the attempt's worker."""
        attempt, worker = command.attempt, self._open[command.attempt].worker
        if isinstance(cause, Done):
            self._peaks[worker] = max(cause.peak_memory, self._peaks.get(worker, 0))
        if not isinstance(cause, Died | Failed):
            self._causes.pop(command.task.id, None)
            self._end(attempt, "committed" if isinstance(command, events.Commit) else "blocked")
            return worker
        if isinstance(cause, Died):
            kind, text = "lost", f"the worker {cause.cause}"
        else:
            kind, text = "failed", _summary(cause.failure.message)
        self._phases[command.task.phase].lost_s += self._end(attempt, kind)
        self._causes[command.task.id] = "retry", worker
        self._note(kind, worker, text)
        return worker

    def retry_call(self, attempt: int, cause: str) -> None:
        self._note("failed", self._open[attempt].worker, _summary(cause))

    def lose_node(self, cause: str) -> None:
        self._note("node lost", None, cause)

    def share(self, seconds: float, others: int, waiting: int) -> None:
        """For so long, other jobs had so many workers while so many of this job's tasks waited."""
        for phase in list(self._running.values()):
            phase.others_s += seconds * others
            phase.denied_s += seconds * min(others, max(0, waiting))

    def to_dict(self) -> dict[str, Any]:
        workers = set().union(*(phase.workers for phase in self._phases))
        with self._lock:
            timeline = self._timeline.to_dict(workers, self.now_s())
        peaks = sorted(self._peaks.copy().items())
        return {
            "workers": [{"id": worker, "peak_memory": peak} for worker, peak in peaks],
            "phases": [phase.to_dict() for phase in self._phases],
            "timeline": timeline,
        }

    def _note(self, kind: str, worker: int | None, cause: str | None = None) -> None:
        with self._lock:
            self._timeline.add_event(Event(kind, self.now_s(), worker, cause))

    def _end(self, attempt: int, ended: str) -> float:
        """Returns how long the attempt has run in all."""
        bar, end_s = self._open.pop(attempt), self.now_s()
        start_s = end_s if bar.start_s is None else bar.start_s
        times_s, ways = (start_s, end_s, end_s - start_s), (bar.began, ended, bar.from_worker)
        with self._lock:
            self._timeline.add_bar(Bar(bar.worker, bar.phase, *times_s, *ways))
        return bar.earlier_s + end_s - start_s


def _summary(message: str) -> str:
    """The headline, and the end of the traceback or of the program's log."""
    first, *rest = message.strip().split("\n")
    return ": ".join(line.strip()[:_LONGEST_LINE] for line in [first, *rest[-1:]])
