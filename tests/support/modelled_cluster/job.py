"""The program that runs one job on modelled nodes, and prints its measures as JSON."""

import json
import resource
import sys
import time
from pathlib import Path
from unittest.mock import patch

import unskew
from tests.support.modelled_cluster import LINE_SIZE, WORKER_MEMORY, WORKERS, Costs
from tests.support.modelled_cluster.clock import Arrivals, Clock, Inbox
from tests.support.modelled_cluster.host import Handle, Log, ModelledHost
from tests.support.modelled_cluster.tasks import Ledger
from unskew.backends.base import Backend
from unskew.backends.ray.client import DRIVER, LONGEST_QUIET_WAIT_S, HostClient
from unskew.backends.ray.files import ClusterFiles
from unskew.backends.ray.nodes import RayNodes
from unskew.backends.ray.protocol import Greeting

_FILE_SIZE = 10**10
_COUNTS = "map_tasks", "merge_tasks", "reduce_tasks", "queued_tasks", "calls"
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


class ModelledBackend(Backend):
    """Ray's back end, less the starting and stopping of hosts."""

    usual_silence_s = LONGEST_QUIET_WAIT_S

    def __init__(self, configuration, nodes, clock, ledger, log):
        self._count, self._model = nodes, (clock, ledger, log)
        super().__init__(configuration)

    def _open(self, configuration, cleanup):
        self.files, self.worker_memory = ClusterFiles(), WORKER_MEMORY
        with patch("unskew.backends.ray.nodes.SimpleQueue", lambda: Arrivals(self._model[0])):
            nodes = RayNodes(self.files, configuration.heartbeat_timeout_s)
        cleanup.callback(nodes.close)
        nodes.join(self._client(DRIVER, self.scratch, range(0)))
        for node in range(self._count):
            workers = range(node * WORKERS, (node + 1) * WORKERS)
            nodes.join(self._client(node, f"/scratch/unskew-{node:016x}", workers))
        self._start_coordinator(nodes, [], configuration, cleanup)
        self.coordinator.backlog_s()  # which returns once they have all joined

    def _client(self, node, root, workers):
        handle = Handle(ModelledHost(root, len(workers), *self._model))
        greeting = Greeting(root=root, hostname=f"node-{node}", version="")
        return HostClient(node, f"{node:056x}", handle, workers, greeting)

    def prepared(self, environment):
        return environment

    def dismiss(self, caller):
        pass


def keyed(line):
    return line.partition("\t")[0], line


def identity(key, lines):
    return lines


def _sparse_files(folder, size):
    folder.mkdir()
    sizes = {}
    for start in range(0, size, _FILE_SIZE):
        with open(path := str(folder / f"{start // _FILE_SIZE:06}.txt"), "wb") as file:
            sizes[path] = file.truncate(min(_FILE_SIZE, size - start))
    return sizes


def run(folder, nodes, input_per_node, costs):
    clock, log, size = Clock(), Log(), nodes * input_per_node
    ledger = Ledger(_sparse_files(folder / "in", size), costs)

    def open_backend(configuration):
        return ModelledBackend(configuration, nodes, clock, ledger, log)

    with (
        patch("time.monotonic", clock.now_s),
        patch("unskew.driver.channel.Inbox", lambda: Inbox(clock)),
        patch("unskew.api.engine.open_backend", open_backend),
        unskew.Engine(address="ray", scratch_dir=folder),
    ):
        log.counts.clear()
        started_s, used_s, ray_s = time.monotonic(), clock.driver_s(), clock.ray_s
        groups = unskew.read_text(folder / "in").map(keyed).reduce_groups(identity)
        report = groups.write_text(folder / "out").report.to_dict()
        ended_s, used_s, ray_s = time.monotonic(), clock.driver_s() - used_s, clock.ray_s - ray_s
    ledger.check()
    assert report["records"] == size // LINE_SIZE and not report["retries"]
    assert sum(part.stat().st_size for part in (folder / "out").glob("part-*")) == size
    return {
        **{name: log.counts[name] for name in _COUNTS},
        **{name: report[name] for name in ("steals", "checkpoints", "backups")},
        **_waits(log, started_s, ended_s, nodes * WORKERS),
        "map_runs": ledger.map_runs,
        "final_runs": len(ledger.runs),
        "spans": report["steps"][0]["reducers"],
        "driver_s": used_s,
        "ray_s": ray_s,
        "memory_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT / 1e9,
    }


def _waits(log, started_s, ended_s, workers):
    """A worker waits for the driver before any task, but not while a barrier holds that back."""
    mapped_s, reduced_s = max(log.ended_s["map"], log.ended_s["merge"]), log.ended_s["reduce"]
    ready_s = {"map": started_s, "merge": started_s, "reduce": mapped_s}
    waited_s = sum(stop_s - max(start_s, ready_s[kind]) for start_s, stop_s, kind in log.waits)
    offered_s = workers * (ended_s - started_s)
    return {
        "job_s": ended_s - started_s,
        "before_s": min(stop_s for _, stop_s, _ in log.waits) - started_s,
        "last_merges_s": mapped_s - log.ended_s["map"],
        "between_s": max(log.reducing_s.values()) - mapped_s,
        "after_s": ended_s - reduced_s,
        "idle": 1 - log.busy_s / offered_s,
        "waiting": (waited_s + workers * (ended_s - reduced_s)) / offered_s,
    }


if __name__ == "__main__":
    folder, nodes, input_per_node, costs = json.loads(sys.argv[1])
    print(json.dumps(run(Path(folder).resolve(), nodes, input_per_node, Costs(*costs))))
