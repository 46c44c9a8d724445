"""The Ray back end: the coordinator in the driver, and a node on each machine."""

import contextlib
import threading
from collections.abc import Sequence
from weakref import WeakSet

import ray

from unskew.backends.base import Backend, Configuration, require_memory
from unskew.backends.ray.autoscaler import Autoscaler
from unskew.backends.ray.client import LONGEST_QUIET_WAIT_S, HostClient
from unskew.backends.ray.connection import connected
from unskew.backends.ray.files import ClusterFiles
from unskew.backends.ray.membership import Membership
from unskew.backends.ray.nodes import RayNodes
from unskew.backends.ray.scaling import Scaler
from unskew.backends.ray.shipping import with_modules
from unskew.caller.environment import JobEnvironment
from unskew.driver.caches import Cache
from unskew.driver.job import Job
from unskew.plan.job_plan import JobPlan
from unskew.storage.output import Output
from unskew.worker.exiting import EXIT_TIMEOUT_S

_CLOSING_S = EXIT_TIMEOUT_S + 5.0


class RayBackend(Backend):
    files: ClusterFiles
    usual_silence_s = LONGEST_QUIET_WAIT_S

    def _open(self, configuration: Configuration, cleanup: contextlib.ExitStack) -> None:
        assert configuration.ray_address is not None
        timeout_s = configuration.heartbeat_timeout_s
        cleanup.enter_context(connected(configuration.ray_address))
        self.files = ClusterFiles()
        self._jobs, self._caches = WeakSet[Job](), WeakSet[Cache]()
        self._sets_lock = threading.Lock()
        cleanup.callback(self._end_hosts)
        members, autoscaler = Membership(configuration), Autoscaler(configuration.gpus_per_worker)
        cleanup.callback(members.stop)
        cleanup.callback(autoscaler.withdraw)
        nodes, first = RayNodes(self.files, timeout_s), configuration.workers or 1
        cleanup.callback(nodes.close)
        nodes.join(*members.start(self.scratch, lambda: autoscaler.ask(first, held=0)))
        self.worker_memory = _worker_memory(configuration.memory, self.files)
        self._start_coordinator(nodes, [], configuration, cleanup)
        self._scaler = Scaler(
            self, members, autoscaler, nodes, self.files, _close_hosts, configuration.workers
        )
        cleanup.callback(self._scaler.stop, timeout_s)

    def new_job(self, plan: JobPlan, outputs: Sequence[Output], cache: Cache | None = None) -> Job:
        with self._scaler.starting_a_job(), self._sets_lock:
            self._jobs.add(job := super().new_job(plan, outputs, cache))
        return job

    def new_cache(self) -> Cache:
        with self._sets_lock:
            self._caches.add(cache := super().new_cache())
        return cache

    def has_jobs(self) -> bool:
        with self._sets_lock:
            return not all(job.finished.is_set() for job in self._jobs)

    def backlog_s(self) -> float:
        return self.coordinator.backlog_s() if self.has_jobs() else 0

    def cache_folders(self) -> list[str]:
        with self._sets_lock:
            caches = [cache for cache in self._caches if not cache.is_dropped]
        return sorted(folder for cache in caches for folder in cache.folders.copy().values())

    def prepared(self, environment: JobEnvironment) -> JobEnvironment:
        return with_modules(environment)

    def dismiss(self, caller: str) -> None:
        if calls := [client.actor.dismiss.remote(caller) for client in self.files.live_clients()]:
            ray.wait(calls, num_returns=len(calls), timeout=_CLOSING_S)

    def _end_hosts(self) -> None:
        _close_hosts(clients := self.files.live_clients())
        for client in clients:
            client.lose()
            ray.kill(client.actor)


def _close_hosts(clients: Sequence[HostClient]) -> None:
    if closing := [client.actor.close.remote() for client in clients]:
        ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_S)


def _worker_memory(memory: int | None, files: ClusterFiles) -> int:
    """By default, half of what Ray has for each core on the machine that has the least."""
    clients = [client for client in files.live_clients() if client.workers]
    if memory is not None:
        require_memory(memory, workers := sum(len(client.workers) for client in clients))
        return memory // workers
    used = {client.ray_node for client in clients}
    machines = [node["Resources"] for node in ray.nodes() if node["NodeID"] in used]
    return min(int(machine["memory"] / machine["CPU"] / 2) for machine in machines)
