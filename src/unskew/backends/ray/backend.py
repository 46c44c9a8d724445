"""The Ray back end: the coordinator in the driver, and a node on each machine."""

import contextlib

import ray

from unskew.backends.base import Backend, Configuration, require_memory
from unskew.backends.ray.files import ClusterFiles
from unskew.backends.ray.membership import Membership, connected
from unskew.backends.ray.nodes import RayNodes
from unskew.backends.ray.shipping import with_modules
from unskew.caller.environment import JobEnvironment
from unskew.worker.exiting import EXIT_TIMEOUT_S

_CLOSING_S = EXIT_TIMEOUT_S + 5.0


class RayBackend(Backend):
    files: ClusterFiles

    def _open(self, configuration: Configuration, cleanup: contextlib.ExitStack) -> None:
        assert configuration.ray_address is not None
        timeout_s = configuration.heartbeat_timeout_s
        cleanup.enter_context(connected(configuration.ray_address))
        self.files = ClusterFiles()
        cleanup.callback(self._close_hosts)
        members = Membership(configuration.workers, configuration.scratch_dir, timeout_s)
        cleanup.callback(members.stop)
        nodes = RayNodes(self.files, timeout_s)
        for client in members.start(self.scratch):
            nodes.join(client)
        members.watch(nodes.join)
        self.worker_memory = _worker_memory(configuration.memory, self.files)
        self._start_coordinator(nodes, [], configuration, cleanup)

    def prepared(self, environment: JobEnvironment) -> JobEnvironment:
        return with_modules(environment)

    def dismiss(self, caller: str) -> None:
        if calls := [client.actor.dismiss.remote(caller) for client in self.files.live_clients()]:
            ray.wait(calls, num_returns=len(calls), timeout=_CLOSING_S)

    def _close_hosts(self) -> None:
        clients = self.files.live_clients()
        if closing := [client.actor.close.remote() for client in clients]:
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_S)
        for client in clients:
            client.lose()
            ray.kill(client.actor)


def _worker_memory(memory: int | None, files: ClusterFiles) -> int:
    """By default, half of what Ray has for each core on the machine that has the least."""
    clients = [client for client in files.live_clients() if client.workers]
    if memory is not None:
        require_memory(memory, workers := sum(len(client.workers) for client in clients))
        return memory // workers
    used = {client.ray_node for client in clients}
    machines = [node["Resources"] for node in ray.nodes() if node["NodeID"] in used]
    return min(int(machine["memory"] / machine["CPU"] / 2) for machine in machines)
