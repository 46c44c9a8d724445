"""Starts a host on each machine of the cluster that has free cores, and reserves its resources."""

import itertools
import logging
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, cast

import ray
from ray._private.state import available_resources_per_node  # Ray's developer API; it has no other
from ray.exceptions import RayActorError, RayError, RuntimeEnvSetupError
from ray.util.placement_group import placement_group, remove_placement_group

from unskew.backends.base import Configuration
from unskew.backends.ray.client import DRIVER, HostClient
from unskew.backends.ray.host import CONCURRENCY, Host
from unskew.backends.ray.protocol import Greeting, HostActor
from unskew.backends.ray.remote_calls import RemoteCall
from unskew.errors import ConfigError
from unskew.frozen import frozen
from unskew.node.gpus import gpus_for, workers_on

# Ray's count of free cores lags by a moment, as when another engine has just closed.
_SETTLING_S = 1.0
_PATIENCE_S = 30.0
# For a new machine or a runtime environment. Ray itself gives the second as long.
_SETUP_S = 600.0


@frozen(kw_only=True)
class _StartingHost:
    node: int
    actor: HostActor
    workers: int
    greeting: RemoteCall[Greeting]
    since_s: float


class Membership:
    """A node's number and its workers' are never used again, even if its machine comes back."""

    def __init__(self, configuration: Configuration) -> None:
        self._configuration, self._most_workers = configuration, configuration.workers
        self._numbers, self._next_worker = itertools.count(), 0
        # These five are by Ray's id of the machine.
        self._starting: dict[str, _StartingHost] = {}
        self._clients: dict[str, HostClient] = {}
        self._refused: dict[str, str] = {}
        self._barred_until_s: dict[str, float] = {}
        self._memory: dict[str, Any] = {}  # the placement groups that reserve it

    @property
    def workers(self) -> int:
        """Those of the hosts that are starting count too."""
        held = sum(len(client.workers) for client in self._clients.values() if not client.is_lost)
        return held + sum(starting.workers for starting in self._starting.values())

    def start(self, root: str, ask_for_machine: Callable[[], None]) -> list[HostClient]:
        """The driver's client, and then those of the machines that are there now."""
        ray_node = ray.get_runtime_context().get_node_id()
        actor = self._start_host(ray_node, DRIVER, 0, root)
        try:
            greeting, clients = actor.greeting.remote(), self._first_clients(ask_for_machine)
            return [HostClient(DRIVER, ray_node, actor, range(0), ray.get(greeting)), *clients]
        except BaseException:
            for started in actor, *(client.actor for client in self._clients.values()):
                ray.kill(started)
            raise

    def gather(self) -> list[HostClient]:
        """Starts hosts wherever it can now. One that is slow to start is left to `discover`."""
        clients, started_s = list[HostClient](), time.monotonic()
        while (waited_s := time.monotonic() - started_s) < _PATIENCE_S:
            clients += self.discover(wait_s=0.05)
            if not self._starting and (waited_s > _SETTLING_S or self._has_all()):
                break
        return clients

    def reserve_memory(self, worker_memory: int) -> None:
        """As much as is free, up to the workers' share, which is known only once some run."""
        if not (missing := self._clients.keys() - self._memory.keys()):
            return
        free = available_resources_per_node()
        for name in missing:
            wanted = len(self._clients[name].workers) * worker_memory
            size = max(1, int(min(wanted, free.get(name, {}).get("memory", 0))))
            self._memory[name] = placement_group(
                [{"memory": size}], bundle_label_selector=[{"ray.io/node-id": name}]
            )

    def forget_lost(self) -> None:
        for name in [name for name, client in self._clients.items() if client.is_lost]:
            self._barred_until_s[name] = self._clients.pop(name).barred_until_s
            if name in self._memory:
                remove_placement_group(self._memory.pop(name))

    def stop(self) -> None:
        for starting in self._starting.values():
            ray.kill(starting.actor)
        while self._memory:
            remove_placement_group(self._memory.popitem()[1])

    def _first_clients(self, ask_for_machine: Callable[[], None]) -> list[HostClient]:
        started_s, has_warned = time.monotonic(), False
        core = "core and GPU" if self._configuration.gpus_per_worker else "core"
        while True:
            clients, waited_s = self.gather(), time.monotonic() - started_s
            if self._refused:
                raise ConfigError(next(iter(self._refused.values())))
            if clients:
                return clients
            if not self._starting:
                ask_for_machine()
            is_held = self._room_in(ray.cluster_resources()) > 0 and not self._starting
            if waited_s > (_PATIENCE_S if is_held else _SETUP_S):
                raise ConfigError(
                    f"no machine of the Ray cluster has had a free {core} for {waited_s:.0f} s; "
                    "another engine may hold them, and `unskew serve --address ray` would share one"
                )
            if not is_held and not has_warned and waited_s > _PATIENCE_S / 3:
                has_warned = True
                logging.getLogger("unskew").warning("waiting for a Ray node with a free %s", core)

    def _has_all(self) -> bool:
        most = self._room_in(ray.cluster_resources())
        return 0 < min(self._most_workers or most, most) <= self.workers

    def _room_in(self, resources: dict[str, float]) -> int:
        """The workers that these have room for."""
        cores, per_worker = int(resources.get("CPU", 0)), self._configuration.gpus_per_worker
        return (
            min(cores, workers_on(int(resources.get("GPU", 0)), per_worker))
            if per_worker
            else cores
        )

    def discover(self, wait_s: float) -> list[HostClient]:
        self.forget_lost()
        now_s = time.monotonic()
        barred = {name for name, until_s in self._barred_until_s.items() if until_s > now_s}
        taken = self._clients.keys() | self._starting.keys() | self._refused.keys() | barred
        free = {
            name: self._room_in(resources)
            for name, resources in sorted(available_resources_per_node().items())
            if name not in taken
        }
        room = None if self._most_workers is None else self._most_workers - self.workers
        for name, workers in _workers_by_machine(free, room).items():
            actor = self._start_host(name, node := next(self._numbers), workers, None)
            self._starting[name] = _StartingHost(
                node=node,
                actor=actor,
                workers=workers,
                greeting=actor.greeting.remote(),
                since_s=time.monotonic(),
            )
        if greetings := [starting.greeting for starting in self._starting.values()]:
            ready, _ = ray.wait(greetings, num_returns=len(greetings), timeout=wait_s)
        else:
            ready = []
            time.sleep(wait_s)
        clients = (
            self._greet(name, host.greeting in ready) for name, host in list(self._starting.items())
        )
        return [client for client in clients if client is not None]

    def _greet(self, name: str, is_ready: bool) -> HostClient | None:
        host = self._starting[name]
        if not is_ready and time.monotonic() - host.since_s < _SETUP_S:
            return None
        del self._starting[name]
        try:
            greeting: Greeting = ray.get(host.greeting, timeout=0 if not is_ready else None)
        except RayError as error:
            has_failed = isinstance(error, RayActorError) and error.actor_init_failed
            if has_failed or isinstance(error, RuntimeEnvSetupError):
                self._refused[name] = f"unskew cannot start on Ray's node {name[:8]}: {error}"
            ray.kill(host.actor)
            return None
        if greeting.version != version("unskew"):
            self._refused[name] = (
                f"the node {greeting.hostname!r} has unskew {greeting.version}, and this machine "
                f"has {version('unskew')}; install the same on all"
            )
            ray.kill(host.actor)
            return None
        workers = range(self._next_worker, self._next_worker + host.workers)
        self._next_worker = workers.stop
        self._clients[name] = HostClient(host.node, name, host.actor, workers, greeting)
        return self._clients[name]

    def _start_host(self, ray_node: str, node: int, workers: int, root: str | None) -> HostActor:
        per_worker = self._configuration.gpus_per_worker
        pinned = ray.remote(concurrency_groups=CONCURRENCY)(Host).options(
            num_cpus=workers,
            num_gpus=gpus_for(workers, per_worker) if per_worker else 0,
            label_selector={"ray.io/node-id": ray_node},
            # Or reports would wait for a large order to arrive, and the node would seem dead.
            allow_out_of_order_execution=True,
            enable_task_events=False,  # or Ray's head would log every heartbeat
        )
        actor = pinned.remote(node, workers, self._configuration, root)
        return cast(HostActor, actor)


def _workers_by_machine(free: dict[str, int], room: int | None) -> dict[str, int]:
    """A limit on the workers is spread over the machines, whose disks and links then all count."""
    shares, left = {}, sum(free.values()) if room is None else room
    for number, name in enumerate(sorted(free, key=free.__getitem__)):
        shares[name] = min(free[name], -(-left // (len(free) - number)))
        left -= shares[name]
    return {name: share for name, share in shares.items() if share > 0}
