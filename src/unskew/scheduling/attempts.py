"""What the scheduler knows of one attempt, running or paused."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable

from unskew.scheduling.events import CutReason, HeartbeatReceived, Task

# An attempt's rate is taken over about this long, so that a change of pace soon shows.
_RATE_WINDOW_S = 0.5
# Its latest pace is taken between two heartbeats that are at least this far apart.
_LATEST_WINDOW_S = 0.04
# Running for this long makes up for one preemption.
_SLACK_S = 0.2
# A stream brings some bytes at least this often.
_LONGEST_BATCH_S = 0.5


class Attempt:
    def __init__(
        self, id: int, task: Task, worker: int, now_s: float, usual_silence_s: float = 0
    ) -> None:
        self.id, self.task, self.worker = id, task, worker
        self._usual_silence_s = usual_silence_s
        self.running_since_s = self.heard_s = now_s
        self.work = self.busy_s = self.fetched = self.fetch_s = self.unreported_s = 0.0
        self._fetch_s_at_start = 0.0
        self._streamed_s = -math.inf  # when it last got or awaited input, since its worker began
        # The first work that it reported, and its busy times when its work first and last grew.
        self.first_work = self.first_busy_s = self.advanced_busy_s = 0.0
        self.extra_memory = 0  # beyond the least that any attempt gets
        # The other attempt at the same task: its backup, or the one that it backs up.
        self.twin: Attempt | None = None
        self.cuts = 0
        self.cut_asked_s: float | None = None
        self.cut_reason: CutReason = "steals"
        self.thief: int | None = None  # the worker that the tail is for, if it must fetch it
        self.refuses_cuts = False
        self.refused_s = -math.inf  # when it last refused a cut
        self.pauses = 0
        self.lag_s = 0.0  # between its heartbeats, if that is more than a moment
        self._slackness = task.slackness
        self._history = deque([(now_s, 0.0)])
        self._latest = deque([(0.0, 0.0)], maxlen=2)  # its busy time and its work

    @property
    def can_be_cut(self) -> bool:
        is_free = self.twin is None and self.cut_asked_s is None and not self.refuses_cuts
        return self.task.may_cut and is_free

    @property
    def cost_left(self) -> float:
        # Costs are estimates: one that has been overrun is likely to be overrun as far again.
        return max(abs(self.task.cost - self.work), self.task.cost / 100)

    @property
    def size_left(self) -> float:
        return self.task.size * min(1, self.cost_left / self.task.cost) if self.task.cost else 0

    def is_fetching(self, now_s: float) -> bool:
        """Whether it uses its node's link: before its worker begins, or while its input streams."""
        is_streaming = now_s - self._streamed_s <= _LONGEST_BATCH_S + self.lag_s
        return self.task.size > 0 and (self.busy_s == 0 or is_streaming)

    @property
    def age_s(self) -> float:
        """Since its worker began, with the waits for input that was still on its way."""
        return self.busy_s + self.fetch_s - self._fetch_s_at_start

    @property
    def stalled_s(self) -> float:
        return self.busy_s - self.advanced_busy_s + self.unreported_s

    def progress(self, heartbeat: HeartbeatReceived, now_s: float) -> None:
        work, busy_s, history = heartbeat.work, heartbeat.busy_s, self._history
        if self.busy_s == 0:  # the wait for a worker that was starting is not the task's
            self._fetch_s_at_start = heartbeat.fetch_s
            history.clear()
            history.append((now_s - busy_s, 0.0))
        elif (heartbeat.fetched, heartbeat.fetch_s) != (self.fetched, self.fetch_s):
            self._streamed_s = now_s
        if work != self.work:
            self.advanced_busy_s = busy_s
            if self.work == 0:
                self.first_work, self.first_busy_s = work, busy_s
        self.work, self.busy_s = work, busy_s
        self.fetched, self.fetch_s = heartbeat.fetched, heartbeat.fetch_s
        self.unreported_s = heartbeat.unreported_s
        if busy_s - self._latest[-1][0] >= _LATEST_WINDOW_S:
            self._latest.append((busy_s, work))
        history.append((now_s, work))
        while now_s - history[1][0] >= _RATE_WINDOW_S:
            history.popleft()

    def rate(self, now_s: float) -> float:
        then_s, work = self._history[0]
        # Through a silence that is to be expected, it has probably gone on.
        heard_s = self._history[-1][0]
        now_s = heard_s if self.lag_s else max(heard_s, now_s - self._usual_silence_s)
        return max(0, self.work - work) / (now_s - then_s) if now_s > then_s else 0

    def time_left_s(self, now_s: float) -> float:
        rate = self.rate(now_s)
        left_s = self.cost_left / rate if rate else math.inf
        if self.lag_s:
            return max(left_s / 100, left_s - (now_s - self._history[-1][0]))
        return left_s

    def latest_time_left_s(self) -> float:
        """By its last moments alone. Costly records after cheap ones show here first."""
        (then_s, earlier_work), (busy_s, work) = self._latest[0], self._latest[-1]
        if work == earlier_work:
            return math.inf if busy_s > then_s else 0
        return self.cost_left * (busy_s - then_s) / (work - earlier_work)

    def slackness(self, now_s: float) -> float:
        """How often it and the tasks that it was cut from were preempted. Running lowers it."""
        return max(0, self._slackness - (now_s - self.running_since_s) / _SLACK_S)

    def pause(self, now_s: float) -> None:
        self._slackness = self.slackness(now_s) + 1
        self.pauses += 1

    def resume(self, worker: int, now_s: float) -> None:
        self.worker = worker
        self.running_since_s = self.heard_s = now_s
        paused_s = now_s - self._history[-1][0]
        self._history = deque((then_s + paused_s, work) for then_s, work in self._history)


def by_phase(attempts: Iterable[Attempt]) -> dict[int, list[Attempt]]:
    """Groups the attempts of one job."""
    groups = defaultdict(list)
    for attempt in attempts:
        groups[attempt.task.phase].append(attempt)
    return groups
