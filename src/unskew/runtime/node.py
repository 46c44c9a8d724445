"""A node: the worker processes of one machine. It never waits for any one of them."""

import contextlib
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from unskew.runtime.gauge import Gauge, create_gauges, map_gauges
from unskew.runtime.messages import Assignment, Brief, CutRequest, Forget, frame, take_messages
from unskew.runtime.resources import usable_cores

# The module path comes first, so that the worker finds the same unskew as the driver did.
_ENTRY_POINT = (
    "import sys; sys.path[:] = sys.argv[6:]; "
    "from unskew.runtime.worker import main; main(*sys.argv[1:6])"
)
_THREAD_POOLS = (
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class Died(NamedTuple):
    cause: str


class _Process:
    def __init__(self, worker: int, gauges_path: str, environment: dict[str, str]) -> None:
        its_orders, self.orders = os.pipe()
        self.replies, its_replies = os.pipe()
        numbers = map(str, (worker, os.getpid(), its_orders, its_replies))
        try:
            self._popen = subprocess.Popen(
                [sys.executable, "-c", _ENTRY_POINT, gauges_path, *numbers, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=(its_orders, its_replies),
                env=environment,
                # Its own group keeps Ctrl-C from it, and lets one signal end its children too.
                process_group=0,
            )
        finally:
            os.close(its_orders)
            os.close(its_replies)
        os.set_blocking(self.orders, False)
        self.unsent = bytearray()
        self.received = bytearray()
        self.jobs: set[int] = set()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)

    def reap(self) -> str:
        os.close(self.orders)
        os.close(self.replies)
        status = self._popen.wait()
        if status >= 0:
            return f"exited with status {status}"
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        names = {number.value: number.name for number in signal.Signals}
        return f"was killed by {names.get(-status, f'signal {-status}')}{hint}"


class Node:
    """Only `wake` may be called from other threads."""

    def __init__(self, workers: int, scratch: str) -> None:
        self._workers = workers
        self._gauges_path = os.path.join(scratch, "gauges")
        create_gauges(self._gauges_path, workers)
        gauges = map_gauges(self._gauges_path)
        self.gauges = [Gauge(gauges, worker) for worker in range(workers)]
        self._processes: dict[int, _Process] = {}
        self._selector = selectors.DefaultSelector()
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self._selector.register(self._woken, selectors.EVENT_READ)

    def environment(self) -> dict[str, str]:
        """The driver's, with thread pools that do not oversubscribe and one seed for hash()."""
        threads = str(max(1, usable_cores() // self._workers))
        environment = dict.fromkeys(_THREAD_POOLS, threads) | dict(os.environ)
        if not environment.get("PYTHONHASHSEED", "").isdigit():
            environment["PYTHONHASHSEED"] = "0"
        return environment

    def start_workers(self) -> None:
        for worker in range(self._workers):
            self._process(worker)

    def assign(self, worker: int, brief: Brief, assignment: Assignment) -> None:
        process = self._process(worker)
        if brief.job not in process.jobs:
            process.jobs.add(brief.job)
            self._send(worker, brief)
        self._send(worker, assignment)

    def request_cut(self, worker: int, request: CutRequest) -> None:
        self._send(worker, request)

    def forget(self, job: int) -> None:
        for worker, process in self._processes.items():
            if job in process.jobs:
                process.jobs.remove(job)
                self._send(worker, Forget(job))

    def kill(self, worker: int) -> str:
        """Says how the process ended. The worker's next task starts a new one."""
        process = self._processes.pop(worker, None)
        if process is None:
            return "had ended"
        for pipe in process.replies, process.orders:
            with contextlib.suppress(KeyError):
                self._selector.unregister(pipe)
        process.kill()
        return process.reap()

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, b".")

    def poll(self, timeout_s: float | None) -> Iterator[tuple[int, Any]]:
        """Each worker's messages, or its death. The caller may kill workers as it goes."""
        ready = self._selector.select(timeout_s)
        processes = dict(self._processes)
        for key, _ in ready:
            worker = key.data
            if key.fd == self._woken:
                os.read(self._woken, 1 << 16)
            elif (process := processes[worker]) is not self._processes.get(worker):
                continue
            elif key.fd == process.orders:
                self._flush(worker)
            elif chunk := os.read(process.replies, 1 << 16):
                process.received += chunk
                yield from ((worker, message) for message in take_messages(process.received))
            else:
                yield worker, Died(self.kill(worker))

    def kill_all(self) -> None:
        for process in self._processes.values():
            process.kill()
        for worker in list(self._processes):
            self.kill(worker)

    def close(self) -> None:
        self.kill_all()
        self._selector.close()
        os.close(self._woken)
        os.close(self._waker)
        self.gauges = []

    def _process(self, worker: int) -> _Process:
        if worker not in self._processes:
            self.gauges[worker].begin(0)
            process = _Process(worker, self._gauges_path, self.environment())
            self._processes[worker] = process
            self._selector.register(process.replies, selectors.EVENT_READ, worker)
        return self._processes[worker]

    def _send(self, worker: int, message: Brief | Assignment | CutRequest | Forget) -> None:
        self._processes[worker].unsent += frame(message)
        self._flush(worker)

    def _flush(self, worker: int) -> None:
        process = self._processes[worker]
        try:
            del process.unsent[: os.write(process.orders, process.unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            process.unsent.clear()  # the other pipe tells of its death
        watched = process.orders in self._selector.get_map()
        if process.unsent and not watched:
            self._selector.register(process.orders, selectors.EVENT_WRITE, worker)
        elif watched and not process.unsent:
            self._selector.unregister(process.orders)
