"""The driver's client of one host. Orders go in turn, and a call for a report is always open."""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import cast

from unskew.backends.ray.protocol import (
    Batch,
    Discard,
    Greeting,
    HostActor,
    HostReport,
    Order,
    PickledOrder,
    ReportRequest,
    Waits,
)
from unskew.backends.ray.remote_calls import Answer, RemoteCall, answer_to
from unskew.caller.environment import JobEnvironment
from unskew.worker.job_spec import JobSpec

# The host that serves the driver's own scratch files.
DRIVER = -1
# A report costs both sides a millisecond or two, and matters little in the middle of a long task.
# So a busy host waits for this share of the time since its last order.
_WAIT_SHARE, LONGEST_QUIET_WAIT_S = 1 / 8, 0.2


class HostClient:
    """Other threads may only `answer_to`, `discard`, `settle` and read it."""

    def __init__(
        self, node: int, ray_node: str, actor: HostActor, workers: range, greeting: Greeting
    ) -> None:
        self.node, self.ray_node, self.actor, self.workers = node, ray_node, actor, workers
        self.root, self.hostname = greeting.root, greeting.hostname
        self.is_lost = False
        self.barred_until_s = 0.0  # its machine may not join again before this
        self.heard_s = self._ordered_s = 0.0
        self.report = HostReport()
        self.jobs: dict[int, JobEnvironment] = {}  # whose specs it has
        self._unsent: list[Order] = []
        self._discards: deque[Discard] = deque()
        self._stopping: dict[int, threading.Event] = {}  # by abandoned attempt
        # These are numbers of batches. The needed one has, or will have, the latest order.
        self._sending = self._sent = self._carried_out = self._needed = 0
        self._changed = threading.Condition()

    def __str__(self) -> str:
        return f"the node {self.hostname!r} (Ray's {self.ray_node[:8]})"

    def send(self, order: Order | PickledOrder) -> None:
        if not self.is_lost:
            self._unsent.append(cast(Order, order))
            self._needed, self._ordered_s = self._sent + 1, self.heard_s

    def discard(self, paths: Sequence[str]) -> None:
        """It is not worth a call, so it goes with the next orders."""
        self._discards.append(Discard(paths=paths))

    def flush(self, on_answer: Callable[["HostClient", Future[None]], None]) -> None:
        """One call at a time, so that orders gather while the host is busy."""
        if self._unsent and not self._sending and not self.is_lost:
            batch = self._batch()
            self._sending = batch.number
            call = self.actor.carry_out.remote(pickle.dumps(batch))
            call.future().add_done_callback(partial(on_answer, self))

    def confirm(self) -> None:
        """The call of `flush` has returned."""
        self.note_carried_out(self._sending)
        self._sending = 0

    def note_carried_out(self, batch: int) -> None:
        if batch > self._carried_out:
            with self._changed:
                self._carried_out = batch
                self._changed.notify_all()

    def listen(
        self,
        waits: Waits,
        with_orders: bool,
        on_answer: Callable[["HostClient", Future[bytes]], None],
    ) -> None:
        # A job's code may be long on its way, and must not hold the report up.
        with_orders = with_orders and not any(isinstance(each, JobSpec) for each in self._unsent)
        batch = self._batch() if with_orders and self._unsent else None
        if self.report.statuses:
            wait_s = min(LONGEST_QUIET_WAIT_S, _WAIT_SHARE * (self.heard_s - self._ordered_s))
            waits = waits._replace(busy_s=max(waits.busy_s, wait_s))
        call = self.actor.report.remote(pickle.dumps(ReportRequest(waits, batch)))
        call.future().add_done_callback(partial(on_answer, self))

    def _batch(self) -> Batch:
        self._sent += 1
        while self._discards:
            self._unsent.append(self._discards.popleft())
        orders, self._unsent = self._unsent, []
        return Batch(self._sent, orders)

    def await_stop(self, attempt: int) -> threading.Event:
        """The event is set once the attempt has stopped, or the host is lost."""
        stopped = self._stopping[attempt] = threading.Event()
        if self.is_lost:
            self.note_stop(attempt)
        return stopped

    def note_stop(self, attempt: int) -> None:
        self._stopping.pop(attempt).set()

    def lose(self) -> None:
        for attempt in list(self._stopping):
            self.note_stop(attempt)
        with self._changed:
            self.is_lost = True
            self._changed.notify_all()

    def settle(self) -> None:
        """Returns once the orders so far are carried out, or never will be."""
        needed = self._needed
        with self._changed:
            self._changed.wait_for(lambda: self.is_lost or self._carried_out >= needed)

    def answer_to(self, call: RemoteCall[Answer]) -> Answer:
        return answer_to(call, lambda: self.is_lost)
