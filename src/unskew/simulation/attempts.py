"""An attempt on a modelled node, and the node's link.

    START --> FETCH <--> WAIT for maps        a reduce task fetches if it is placed, or as Hadoop;
      |         |                             any other reads what is remote as it works
      '-----> WORK ----> OVER                 a cut before WORK leaves only a FLUSH to disk

Each stage advances at a steady rate, which changes when the link gains or loses a user.
"""

import math
from collections.abc import Callable
from enum import Enum

from unskew.scheduling.events import HeartbeatReceived
from unskew.simulation.clock import Clock
from unskew.simulation.jobs import SimulatedJob, SimulatedSpan
from unskew.simulation.model import Model

Stage = Enum("Stage", "START FETCH WAIT WORK FLUSH OVER")
START, FETCH, WAIT, WORK, FLUSH, OVER = Stage  # an enum's attributes are slow to look up


class SimulatedLink:
    """Into one node. Those who use it share it equally."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._users: dict[ModelledAttempt, None] = {}

    @property
    def byte_s(self) -> float:
        return len(self._users) / self._rate

    def set_use(self, attempt: "ModelledAttempt", uses: bool) -> None:
        if uses == (attempt in self._users):
            return
        self._users.pop(attempt, None)
        others = list(self._users)
        if uses:
            self._users[attempt] = None
        for other in others:
            other.retime()


class ModelledAttempt:
    def __init__(
        self,
        id: int,
        job: SimulatedJob,
        span: SimulatedSpan,
        node: int,
        slowness: float,
        world: tuple[Model, Clock, SimulatedLink],
        on_finish: Callable[["ModelledAttempt"], None],
    ) -> None:
        self.id, self.job, self.span, self.node = id, job, span, node
        self._model, self._clock, self._link = world
        self._on_finish = on_finish
        self._work_byte_s = job.byte_s[span.is_reduce] * slowness
        self._fetches = span.is_reduce and (self._model.as_hadoop or self._model.places)
        self._remote = job.remote_share(node) if span.is_reduce else node not in span.homes
        self.stage, self.is_stopped = START, False
        self.worked = self.fetched = self._busy_s = self._fetch_s = 0.0
        self._fetched_share = self._batch_share = span.fetched_by(node)
        # What is left of the stage, in bytes or seconds, and what each of those takes.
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

    def go_on(self) -> None:
        self._settle()
        self.is_stopped = False
        self._set_timer()

    def look_for_maps(self) -> None:
        if self.stage is WAIT and not self.is_stopped:
            self._settle()
            self._fetch_or_work()

    def retime(self) -> None:
        self._settle()
        self._set_timer()

    def cut(self, share: float) -> SimulatedSpan | None:
        """The tail, if anything can be given up."""
        self._settle()
        span = self.span
        if self._fetches and self.stage in (START, FETCH, WAIT):
            self.span = span._replace(high=span.low)
            self._enter(FLUSH, self._model.start_s)
            return span._replace(fetched=self._fetched_share, fetched_on=self.node)
        if self.stage is not WORK:
            return None
        grain = self.job.spec.grain
        at = (int(span.high - self._left * share) // grain + 1) * grain
        if at >= span.high:
            return None
        self.span = span._replace(high=at)
        self._enter(WORK, self._left - (span.high - at))
        return span._replace(low=at, fetched=self._fetched_share, fetched_on=self.node)

    def _settle(self) -> None:
        now_s = self._clock.now_s
        elapsed_s, self._settled_s = now_s - self._settled_s, now_s
        if self.is_stopped:
            return
        done = min(self._left, elapsed_s / self._unit_s)
        self._left -= done
        if self.stage is WORK:
            self.worked += done
            self._busy_s += elapsed_s
        elif self.stage is FETCH:
            self.fetched += done
            self._fetch_s += elapsed_s
            self._fetched_share = self._batch_share - self._left / self.span.size

    def _set_timer(self) -> None:
        self._timer += 1
        streams = self.stage is WORK and not self._fetches
        moves_bytes = self._remote > 0 and (streams or self.stage is FETCH)
        self._link.set_use(self, moves_bytes and not self.is_stopped)
        if self.is_stopped or self.stage in (WAIT, OVER):
            return
        link_s = self._remote * self._link.byte_s if moves_bytes else 0
        if self.stage is WORK:
            self._unit_s = self._work_byte_s + link_s
        else:
            self._unit_s = max(link_s, 1e-15) if self.stage is FETCH else 1
        self._clock.at(self._clock.now_s + self._left * self._unit_s, self._end_stage, self._timer)

    def _end_stage(self, timer: int) -> None:
        if timer != self._timer:
            return
        self._settle()
        if self.stage in (WORK, FLUSH):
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

    def _enter(self, stage: Stage, left: float) -> None:
        self.stage, self._left = stage, left
        self._set_timer()
