"""Fits an engine to its work: it takes on machines, asks for more, and gives idle ones back."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from ray.exceptions import RayError

from unskew.backends.ray.autoscaler import Autoscaler
from unskew.backends.ray.client import DRIVER, HostClient
from unskew.backends.ray.files import ClusterFiles
from unskew.backends.ray.membership import Membership
from unskew.backends.ray.nodes import RayNodes

IDLE_S = 60.0
# A machine takes about this long to come, so each worker should have as much to do.
WORTH_A_WORKER_S = 60.0
_INTERVAL_S = 0.5
# Estimates are rough, and machines cost money.
_MOST_GROWTH = 2


class Load(Protocol):
    """What the back end knows of its jobs."""

    worker_memory: int

    def has_jobs(self) -> bool: ...

    def backlog_s(self) -> float: ...

    def cache_folders(self) -> list[str]: ...


class Scaler:
    def __init__(
        self,
        load: Load,
        members: Membership,
        autoscaler: Autoscaler,
        nodes: RayNodes,
        files: ClusterFiles,
        close_hosts: Callable[[Sequence[HostClient]], None],
        most_workers: int | None,
    ) -> None:
        self._load, self._members, self._autoscaler = load, members, autoscaler
        self._nodes, self._files, self._close_hosts = nodes, files, close_hosts
        self._most_workers = most_workers or math.inf
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._busy_s, self._is_shrunk = time.monotonic(), False
        self._copied_for: object = None  # the nodes and caches at the last look at the copies
        self._members.reserve_memory(load.worker_memory)
        self._threads = [self._repeating(self._adjust), self._repeating(self._keep_copies)]

    @contextlib.contextmanager
    def starting_a_job(self) -> Iterator[None]:
        """The machines come back first, since a job is planned for the workers that there are."""
        self._busy_s = time.monotonic()
        with self._lock:
            if self._is_shrunk:
                self._join(self._members.gather())
                self._is_shrunk = False
            yield

    def stop(self, timeout_s: float) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(timeout_s)

    def _repeating(self, step: Callable[[], None]) -> threading.Thread:
        def repeat() -> None:
            while not self._stopping.wait(_INTERVAL_S):
                with contextlib.suppress(RayError):  # while Ray's head is away, the nodes work on
                    step()

        thread = threading.Thread(target=repeat, name="unskew scaler", daemon=True)
        thread.start()
        return thread

    def _adjust(self) -> None:
        if self._is_shrunk or self._is_idle():
            with self._lock:
                if self._is_shrunk and self._members.workers:
                    return self._members.forget_lost()
                if not self._is_shrunk and self._is_idle():
                    return self._shrink()
                self._is_shrunk = False
        # No job touches the members now, so none need wait for Ray's head behind the lock.
        self._join(self._members.discover(wait_s=0))
        held = self._members.workers
        wanted = max(1, int(self._load.backlog_s() / WORTH_A_WORKER_S))
        return self._autoscaler.ask(
            int(min(wanted, _MOST_GROWTH * held or 1, self._most_workers)), held
        )

    def _is_idle(self) -> bool:
        if self._load.has_jobs() or self._load.cache_folders():
            self._busy_s = time.monotonic()
        return time.monotonic() - self._busy_s > IDLE_S and self._members.workers > 0

    def _shrink(self) -> None:
        """One machine stays, so that the next job can start whoever has taken the others."""
        clients = [client for client in self._files.live_clients() if client.workers]
        # The driver's machine cannot be removed in any case.
        drivers = self._files.clients[DRIVER].ray_node
        surplus = sorted(clients, key=lambda client: client.ray_node != drivers)[1:]
        self._close_hosts(surplus)
        for client in surplus:
            self._nodes.retire(client)
        while not all(client.is_lost for client in surplus) and not self._stopping.wait(0.01):
            pass
        self._is_shrunk = True

    def _join(self, clients: Sequence[HostClient]) -> None:
        self._nodes.join(*clients)
        self._members.reserve_memory(self._load.worker_memory)

    def _keep_copies(self) -> None:
        """A job makes its own lost files again, but nothing remembers how a cache was made."""
        state = self._files.live_clients(), self._load.cache_folders()
        if state != self._copied_for:
            self._copied_for = state
            self._files.copy_again(state[1])
