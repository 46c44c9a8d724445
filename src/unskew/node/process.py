"""One worker process, as its node sees it."""

import os
import signal
import time
from dataclasses import replace

from unskew.node.heartbeat import AttemptStatus, Heartbeat
from unskew.node.launcher import ForkServer
from unskew.node.protocol import Assignment, FromWorker, MessageBuffer
from unskew.operators.fault_tolerance import FaultTolerance


class Process:
    def __init__(self, heartbeat: Heartbeat, server: ForkServer) -> None:
        self.heartbeat, self._server, self._libraries = heartbeat, server, server.libraries
        heartbeat.begin(0)
        child_orders, self.orders = os.pipe()
        self.replies, child_replies = os.pipe()
        self._pipes = [self.orders, self.replies]
        try:
            if signal.getsignal(signal.SIGPIPE) == signal.SIG_DFL:
                # Without a reader, a write just after the worker's death would kill the script.
                self._pipes.append(os.dup(child_orders))
            pipes = child_orders, child_replies
            self._number = server.start(heartbeat.path, heartbeat.slot, pipes)
        except BaseException:
            self._close_pipes()
            raise
        finally:
            os.close(child_orders)
            os.close(child_replies)
        os.set_blocking(self.orders, False)
        self.unsent = bytearray()
        self.received: MessageBuffer[FromWorker] = MessageBuffer()
        self.jobs: set[int] = set()  # whose specs it has
        self.caller: str | None = None  # the only one whose jobs it runs, once it has run any
        self.sources = b""  # the user's modules as last sent, which need not be sent again
        self.changed_by: int | None = None  # the job that has changed its global state
        self.owner: int | None = None  # the job whose classes it must close
        self.worker: int | None = None  # the slot that it fills
        self.gpus: str | None = None  # those of its first slot, since CUDA looks only once
        self.assignment: Assignment | None = None
        self.tolerance = FaultTolerance()  # of its latest assignment's job
        self.is_warm = False  # whether it would be slow to replace
        self._paused_s: float | None = None

    @property
    def is_paused(self) -> bool:
        return self._paused_s is not None

    def is_as_new(self, server: ForkServer) -> bool:
        """Whether it began as one that the server started now would."""
        return (self._server, self._libraries) == (server, server.libraries)

    def status(self) -> AttemptStatus:
        status = self.heartbeat.read()
        if not self._server.is_starting(self._number):
            return status
        # An import from a slow disk is no silence, so the clock stands in for its heartbeat.
        return replace(status, beats=time.monotonic_ns())

    def pause(self) -> None:
        self._server.signal(self._number, signal.SIGSTOP)
        self._paused_s = time.monotonic()

    def resume(self) -> None:
        if self._paused_s is not None:
            self.heartbeat.add_pause(time.monotonic() - self._paused_s)
            self._paused_s = None
            self._server.signal(self._number, signal.SIGCONT)

    def kill(self) -> None:
        if self.assignment is not None:
            self._server.signal(self._number, signal.SIGKILL)

    def end(self) -> str:
        """Kills it. If it has had a task, waits for it to end, and says how it did."""
        try:
            if self.caller is not None:
                return self._server.end(self._number)
            self._server.discard(self._number)
            return ""
        finally:
            self._close_pipes()

    def _close_pipes(self) -> None:
        for pipe in self._pipes:
            os.close(pipe)
