"""Joins the user's Ray cluster, and starts a host on each machine of it that has free cores."""

import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import cast

import ray
from ray._private.state import available_resources_per_node  # Ray's developer API; it has no other
from ray.exceptions import RayActorError, RayError
from ray.util.client import ray as ray_client

from unskew.backends.ray.calls import RemoteCall
from unskew.backends.ray.client import DRIVER, HostClient
from unskew.backends.ray.host import CONCURRENCY, Host
from unskew.backends.ray.protocol import Greeting, HostActor
from unskew.errors import ConfigError
from unskew.frozen import frozen

_DISCOVERY_INTERVAL_S = 0.5
# Ray's count of free cores lags by a moment, as when another engine has just closed.
_SETTLING_S = 1.0
_PATIENCE_S = 30.0

_connection_lock = threading.Lock()
_engines = 0
_is_ours = False


@contextmanager
def connected(address: str) -> Iterator[None]:
    """It never starts a cluster. A connection that the user made is used, and left open."""
    global _engines, _is_ours
    with _connection_lock:
        if ray_client.is_connected():
            raise ConfigError(
                "this process is connected through Ray Client (ray://), which cannot serve the "
                "driver's files; run it on one of the cluster's machines"
            )
        if not ray.is_initialized():
            _join(address)
            _is_ours = True
        _engines += 1
    try:
        yield
    finally:
        with _connection_lock:
            _engines -= 1
            if _is_ours and not _engines:
                _is_ours = False
                ray.shutdown()


def _join(address: str) -> None:
    head = address.partition(":")[2] or os.environ.get("RAY_ADDRESS") or "auto"
    # Ray would start a cluster for the first, and use Ray Client for the others.
    if head == "local" or "://" in head:
        raise ConfigError(
            f"RAY_ADDRESS is {head!r}, which is not the HOST:PORT of a cluster's head; unset it, "
            "or use address='ray:HOST:PORT', on one of the cluster's machines"
        )
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(head, logging_level="warning")
    except Exception as error:
        raise ConfigError(
            f"cannot join a Ray cluster for address={address!r}: {error}; start one with "
            "`ray start --head`, and run this on one of its machines"
        ) from None
    finally:
        # Ray installs its handler, and never restores the program's.
        if on_termination is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)


@frozen(kw_only=True)
class _StartingHost:
    node: int
    actor: HostActor
    workers: int
    greeting: RemoteCall[Greeting]
    since_s: float


class Membership:
    """A node's number and its workers' are never used again, even if its machine comes back."""

    def __init__(self, most_workers: int | None, scratch_dir: str | None, timeout_s: float) -> None:
        self._most_workers, self._scratch_dir = most_workers, scratch_dir
        self._timeout_s = timeout_s
        self._numbers, self._next_worker = itertools.count(), 0
        # These four are by Ray's id of the machine.
        self._starting: dict[str, _StartingHost] = {}
        self._clients: dict[str, HostClient] = {}
        self._refused: dict[str, str] = {}
        self._barred_until_s: dict[str, float] = {}
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, root: str) -> list[HostClient]:
        """The driver's client, and then those of the machines that are there now."""
        ray_node = ray.get_runtime_context().get_node_id()
        actor = self._start_host(ray_node, DRIVER, 0, root)
        greeting, clients = actor.greeting.remote(), list[HostClient]()
        started_s = time.monotonic()
        while (waited_s := time.monotonic() - started_s) < _PATIENCE_S:
            clients += self._discover(wait_s=0.05)
            if self._refused:
                raise ConfigError(next(iter(self._refused.values())))
            is_complete = not self._starting and (waited_s > _SETTLING_S or self._has_all())
            if clients and is_complete:
                break
        if not clients:
            raise ConfigError(
                f"no machine of the Ray cluster has had a free core for {_PATIENCE_S:.0f} s; "
                "another engine may hold them, and `unskew serve --address ray` would share one"
            )
        return [HostClient(DRIVER, ray_node, actor, range(0), ray.get(greeting)), *clients]

    def watch(self, on_join: Callable[[HostClient], None]) -> None:
        def watch() -> None:
            while not self._stopping.wait(_DISCOVERY_INTERVAL_S):
                with suppress(RayError):  # while Ray's head is away, the nodes work on
                    for client in self._discover(wait_s=0):
                        on_join(client)

        self._thread = threading.Thread(target=watch, name="unskew members", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread is not None:
            self._thread.join(self._timeout_s)
        for starting in list(self._starting.values()):
            ray.kill(starting.actor)

    def _has_all(self) -> bool:
        held = sum(len(client.workers) for client in self._clients.values())
        return held >= min(
            self._most_workers or float("inf"), ray.cluster_resources().get("CPU", 0)
        )

    def _discover(self, wait_s: float) -> list[HostClient]:
        for name in [name for name, client in self._clients.items() if client.is_lost]:
            self._barred_until_s[name] = self._clients.pop(name).barred_until_s
        now_s = time.monotonic()
        barred = {name for name, until_s in self._barred_until_s.items() if until_s > now_s}
        taken = self._clients.keys() | self._starting.keys() | self._refused.keys() | barred
        free = {
            name: int(resources.get("CPU", 0))
            for name, resources in sorted(available_resources_per_node().items())
            if name not in taken
        }
        held = sum(len(client.workers) for client in self._clients.values())
        held += sum(starting.workers for starting in self._starting.values())
        room = None if self._most_workers is None else self._most_workers - held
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
        if not is_ready and time.monotonic() - host.since_s < _PATIENCE_S:
            return None
        del self._starting[name]
        try:
            greeting: Greeting = ray.get(host.greeting, timeout=0 if not is_ready else None)
        except RayError as error:
            if isinstance(error, RayActorError) and error.actor_init_failed:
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
        pinned = ray.remote(concurrency_groups=CONCURRENCY)(Host).options(
            num_cpus=workers,
            label_selector={"ray.io/node-id": ray_node},
            enable_task_events=False,  # or Ray's head would log every heartbeat
        )
        actor = pinned.remote(node, workers, self._scratch_dir, self._timeout_s, root)
        return cast(HostActor, actor)


def _workers_by_machine(free: dict[str, int], room: int | None) -> dict[str, int]:
    """A limit on the workers is spread over the machines, whose disks and links then all count."""
    shares, left = {}, sum(free.values()) if room is None else room
    for number, name in enumerate(sorted(free, key=free.__getitem__)):
        shares[name] = min(free[name], -(-left // (len(free) - number)))
        left -= shares[name]
    return {name: share for name, share in shares.items() if share > 0}
