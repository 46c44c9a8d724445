"""Lets a task wait for bytes that its node is still fetching.

A block that has not come fails its checksum. The task then asks its node, sleeps until the answer,
and reads the block again. Only a second failure means damage, so local reads pay nothing. The
task's clock and its `timeout` stand still meanwhile.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from unskew.node.heartbeat import Heartbeat
from unskew.node.protocol import Arrived, Awaiting
from unskew.scratch_paths import Extent
from unskew.shuffle.blocks import NotArrived


class InputWaits:
    def __init__(self, heartbeat: Heartbeat, send: Callable[[Awaiting], None]) -> None:
        self._heartbeat, self._send = heartbeat, send
        self.listener: threading.Thread | None = None  # which calls `receive`, so it cannot wait
        self._attempt: int | None = None
        self._arrived = threading.Event()
        self._turn = threading.Lock()  # the node keeps track of one wait

    @contextmanager
    def of_attempt(self, attempt: int) -> Iterator[None]:
        self._attempt = attempt
        try:
            yield
        finally:
            # A thread of the user's may be waiting still, and would get no answer.
            self._attempt = None
            self._arrived.set()

    def await_bytes(self, extent: Extent) -> None:
        if threading.current_thread() is self.listener:
            raise NotArrived
        with self._turn, self._heartbeat.waiting():
            self._arrived.clear()
            if (attempt := self._attempt) is not None:
                self._send(Awaiting(attempt=attempt, extent=extent))
                self._arrived.wait()

    def receive(self, arrived: Arrived) -> None:
        if arrived.attempt == self._attempt:
            self._arrived.set()
