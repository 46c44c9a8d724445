"""An attempt on a modelled node, and the node's link.

    START --> FETCH <--> WAIT for maps
      |         |
      '-----> WORK ----> OVER

A reduce task fetches first if it has a home, or under Hadoop's conditions. Any other task reads
its remote input as it works. A cut before WORK leaves only a FLUSH of what was fetched.

Each activity advances at a steady rate, which changes when a transfer on the link starts or ends.
"""

import math
from collections.abc import Callable
from enum import Enum

from unskew.scheduling.events import HeartbeatReceived
from unskew.simulation.clock import Clock
from unskew.simulation.jobs import SimulatedJob, SimulatedSpan
from unskew.simulation.model import Model

Activity = Enum("Activity", "START FETCH WAIT WORK FLUSH OVER")
START, FETCH, WAIT, WORK, FLUSH, OVER = Activity  # an enum's attributes are slow to look up


class SimulatedLink:
    """The link into one node, which the attempts that use it share equally."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._sharers: dict[SimulatedAttempt, None] = {}

    @property
    def byte_s(self) -> float:
        return len(self._sharers) / self._rate

    def set_use(self, attempt: "SimulatedAttempt", uses: bool) -> None:
        if uses == (attempt in self._sharers):
            return
        self._sharers.pop(attempt, None)
        others = list(self._sharers)
        if uses:
            self._sharers[attempt] = None
        for other in others:
            other.retime()


class SimulatedAttempt:
    def __init__(
        self,
        *,
        id: int,
        job: SimulatedJob,
        span: SimulatedSpan,
        node: int,
        slowness: float,
        model: Model,
        clock: Clock,
        link: SimulatedLink,
        on_finish: Callable[["SimulatedAttempt"], None],
    ) -> None:
        self.id, self.job, self.span, self.node = id, job, span, node
        self._model, self._clock, self._link = model, clock, link
        self._on_finish = on_finish
        self._work_byte_s = job.byte_s[span.is_reduce] * slowness
        self._fetches = span.is_reduce and (self._model.as_hadoop or self._model.assigns_homes)
        self._remote = job.remote_share(node) if span.is_reduce else node not in span.homes
        self.activity, self.is_stopped = START, False
        self.worked = self.fetched = self._busy_s = self._fetch_s = 0.0
        self._fetched_share = self._batch_share = span.fetched_by(node)
        # What is left of the activity, in bytes or seconds, and what each of those takes.
        self._left, self._unit_s = self._model.start_s, 1.0
        self._settled_s, self._timer = self._clock.now_s, 0
        self._set_timer()

    def heartbeat(self) -> HeartbeatReceived:
        self._settle()
        return HeartbeatReceived(
            attempt=self.id,
            work=self.worked,
            busy_s=self._busy_s,
            fetched=self.fetched,
            fetch_s=self._fetch_s,
        )

    def stop(self) -> None:
        self._settle()
        self.is_stopped = True
        self._set_timer()

    def resume(self) -> None:
        self._settle()
        self.is_stopped = False
        self._set_timer()

    def look_for_maps(self) -> None:
        if self.activity is WAIT and not self.is_stopped:
            self._settle()
            self._fetch_or_work()

    def retime(self) -> None:
        self._settle()
        self._set_timer()

    def cut(self, share: float) -> SimulatedSpan | None:
        """The tail, if anything can be given up."""
        self._settle()
        span = self.span
        if self._fetches and self.activity in (START, FETCH, WAIT):
            self.span = span._replace(high=span.low)
            self._enter(FLUSH, self._model.start_s)
            return span._replace(fetched=self._fetched_share, fetched_on=self.node)
        if self.activity is not WORK:
            return None
        grain = self.job.profile.grain
        at = (int(span.high - self._left * share) // grain + 1) * grain
        if at >= span.high:
            return None
        self.span = span._replace(high=at)
        self._enter(WORK, self._left - (span.high - at))
        return span._replace(low=at, fetched=self._fetched_share, fetched_on=self.node)

    def _settle(self) -> None:
        """Counts the progress since the last call."""
        now_s = self._clock.now_s
        elapsed_s, self._settled_s = now_s - self._settled_s, now_s
        if self.is_stopped:
            return
        done = min(self._left, elapsed_s / self._unit_s)
        self._left -= done
        if self.activity is WORK:
            self.worked += done
            self._busy_s += elapsed_s
        elif self.activity is FETCH:
            self.fetched += done
            self._fetch_s += elapsed_s
            self._fetched_share = self._batch_share - self._left / self.span.size

    def _set_timer(self) -> None:
        self._timer += 1
        streams = self.activity is WORK and not self._fetches
        moves_bytes = self._remote > 0 and (streams or self.activity is FETCH)
        self._link.set_use(self, moves_bytes and not self.is_stopped)
        if self.is_stopped or self.activity in (WAIT, OVER):
            return
        link_s = self._remote * self._link.byte_s if moves_bytes else 0
        if self.activity is WORK:
            self._unit_s = self._work_byte_s + link_s
        else:
            self._unit_s = max(link_s, 1e-15) if self.activity is FETCH else 1
        self._clock.at(
            self._clock.now_s + self._left * self._unit_s, self._end_activity, self._timer
        )

    def _end_activity(self, timer: int) -> None:
        if timer != self._timer:
            return
        self._settle()
        if self.activity in (WORK, FLUSH):
            self.worked = self.span.size
            self._enter(OVER, 0)
            self._on_finish(self)
        else:
            self._fetched_share = self._batch_share
            self._fetch_or_work()

    def _fetch_or_work(self) -> None:
        # Under the engine's conditions, an attempt that was not blocked has all its input.
        mapped_share = self.job.mapped_share if self._model.as_hadoop else 1
        if not self._fetches or self._fetched_share == 1:
            self._enter(WORK, self.span.size)
        elif mapped_share > self._fetched_share:
            self._batch_share = mapped_share
            self._enter(FETCH, (self._batch_share - self._fetched_share) * self.span.size)
        else:
            self._enter(WAIT, math.inf)

    def _enter(self, activity: Activity, left: float) -> None:
        self.activity, self._left = activity, left
        self._set_timer()
