"""Asks Ray's autoscaler for cores.

A cluster has one such request, which lasts until it is replaced, even if its maker has died. So the
engines give theirs to a detached actor, which adds them up and drops those that are not renewed.

The request is for the cluster's whole size. Version 2 of the autoscaler grants nothing of one that
is past the cluster's limit, so the actor then asks for half as many new workers.
"""

import contextlib
import math
import os
import sys
import threading
import time
from importlib import import_module
from typing import Any, NamedTuple

import ray
from ray.autoscaler.sdk import request_resources
from ray.core.generated import autoscaler_pb2
from ray.exceptions import RayError
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from unskew.node.gpus import workers_on

LEASE_S = 30.0
_CHECK_S = 2.0
_NAME = "unskew autoscaling"

Bundle = dict[str, float]


class _Request(NamedTuple):
    worker: Bundle
    held: int
    more: int


class _Requests:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_engine: dict[str, tuple[_Request, float]] = {}  # with the end of each lease
        self._others: list[Bundle] = []
        self._made: list[Bundle] | None = None
        self._most_more = sys.maxsize
        threading.Thread(target=self._watch, daemon=True).start()

    def ask(self, engine: str, request: _Request, lease_s: float) -> None:
        with self._lock:
            self._by_engine[engine] = request, time.monotonic() + lease_s
            self._others = _used_by_others(self._live())
            self._pass_on()

    def _live(self) -> list[_Request]:
        now_s = time.monotonic()
        self._by_engine = {k: lease for k, lease in self._by_engine.items() if lease[1] > now_s}
        return [request for request, _ in self._by_engine.values() if request.more]

    def _pass_on(self) -> None:
        wanted: list[Bundle] = []
        for worker, held, more in (requests := self._live()):
            wanted += [worker] * (held + min(more, self._most_more))
        wanted += self._others if requests else []
        if wanted != self._made:
            _request(wanted)
            self._made = wanted

    def _watch(self) -> None:
        may_exit_s = time.monotonic() + LEASE_S  # its first call may be slow to come
        while True:
            time.sleep(_CHECK_S)
            with self._lock, contextlib.suppress(RayError):
                if (requests := self._live()) and self._made and _is_refused(len(self._made)):
                    most = min(self._most_more, max(request.more for request in requests))
                    self._most_more = max(1, most // 2)
                self._pass_on()
                if not self._by_engine and time.monotonic() > may_exit_s:
                    ray.kill(ray.get_runtime_context().current_actor)


def _request(bundles: list[Bundle]) -> None:
    try:
        request_resources(bundles=bundles)
    except TypeError:
        # Ray 2.49 refuses floats, such as a share of a GPU. The function that it wraps takes them.
        import_module("ray.autoscaler._private.commands").request_resources(bundles=bundles)


def _used_by_others(requests: list[_Request]) -> list[Bundle]:
    """The autoscaler counts what is in use as granted, whoever uses it."""
    total, free, bundles = ray.cluster_resources(), ray.available_resources(), list[Bundle]()
    for name in "CPU", "GPU":
        ours = sum(math.ceil(held * worker.get(name, 0)) for worker, held, _ in requests)
        bundles += [{name: 1}] * round(total.get(name, 0) - free.get(name, 0) - ours)
    return bundles


def _is_refused(bundles: int) -> bool:
    """The size tells the verdict on this request from that on an earlier one."""
    status = internal_kv_get_gcs_client().get_cluster_status(timeout_s=LEASE_S / 6)
    verdict = autoscaler_pb2.GetClusterStatusReply.FromString(status).autoscaling_state
    return any(
        sum(kind.count for kind in constraint.resource_requests) == bundles
        for constraint in verdict.infeasible_cluster_resource_constraints
    )


class Autoscaler:
    """One engine's request. An engine that has enough never makes one."""

    def __init__(self, gpus_per_worker: float) -> None:
        self._engine = os.urandom(8).hex()
        self._worker: Bundle = {"CPU": 1}
        if gpus := gpus_per_worker:  # what is left of a GPU serves no worker
            self._worker["GPU"] = gpus if gpus >= 1 else 1 / workers_on(1, gpus)
        self._asked, self._asked_s = 0, 0.0

    def ask(self, workers: int, held: int) -> None:
        """For so many in all, of which it has `held`. It must be asked again within `LEASE_S`."""
        workers = workers if workers > held else 0
        is_due = workers and time.monotonic() - self._asked_s > LEASE_S / 6
        if workers != self._asked or is_due:
            self._send(workers, held)

    def withdraw(self) -> None:
        if self._asked:
            ray.wait([self._send(0, 0)], timeout=LEASE_S / 6)

    def _send(self, workers: int, held: int) -> Any:
        requests = ray.remote(_Requests).options(
            name=_NAME,
            namespace=_NAME,
            lifetime="detached",
            get_if_exists=True,
            num_cpus=0,
            # It would keep any other machine from being removed.
            resources={"node:__internal_head__": 0.001},
        )
        self._asked, self._asked_s = workers, time.monotonic()
        actor: Any = requests.remote()
        request = _Request(self._worker, held, more=max(0, workers - held))
        return actor.ask.remote(self._engine, request, LEASE_S)
