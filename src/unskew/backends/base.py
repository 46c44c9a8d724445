"""What an engine's jobs run on: a coordinator, its nodes and their scratch files."""

import contextlib
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from unskew.caller.environment import JobEnvironment
from unskew.driver.files import ScratchFiles
from unskew.errors import ConfigError
from unskew.frozen import frozen
from unskew.lazy import LazyModule
from unskew.node.scratch import open_scratch

# These load on first use, so that the workers start up while the driver imports them.
if TYPE_CHECKING:
    from unskew.driver import blob_store, caches, coordinator, job
    from unskew.driver.node_interface import Nodes
    from unskew.plan.job_plan import JobPlan
    from unskew.scheduling import scheduler
    from unskew.storage.output import Output
else:
    blob_store = LazyModule("unskew.driver.blob_store")
    caches = LazyModule("unskew.driver.caches")
    coordinator = LazyModule("unskew.driver.coordinator")
    job = LazyModule("unskew.driver.job")
    scheduler = LazyModule("unskew.scheduling.scheduler")

_LEAST_WORKER_MEMORY = 128 << 10


@frozen(kw_only=True)
class Configuration:
    # None leaves these two to the back end.
    workers: int | None
    memory: int | None
    policy: str
    heartbeat_timeout_s: float
    checkpoint_s: float
    scratch_dir: str | None
    ray_address: str | None = None
    gpus_per_worker: float = 0


def require_memory(memory: int, workers: int) -> None:
    if memory < workers * _LEAST_WORKER_MEMORY:
        raise ConfigError(f"memory is {memory:,} bytes; give each worker at least 128KB")


class Backend(ABC):
    files: ScratchFiles
    usual_silence_s = 0.0  # as in `Scheduler`
    worker_memory: int

    def __init__(self, configuration: Configuration) -> None:
        self.next_job_id = itertools.count(1).__next__
        with contextlib.ExitStack() as cleanup:
            scratch = open_scratch(configuration.scratch_dir)
            cleanup.callback(scratch.remove)
            self.scratch = scratch.path
            self._open(configuration, cleanup)
            self._cache = self.new_cache()
            self.blobs = blob_store.BlobStore(self.scratch, self.files)
            self.close = cleanup.pop_all().close

    @abstractmethod
    def _open(self, configuration: Configuration, cleanup: contextlib.ExitStack) -> None:
        """Starts the nodes, sets `files` and `worker_memory`, and calls `_start_coordinator`."""

    @abstractmethod
    def prepared(self, environment: JobEnvironment) -> JobEnvironment:
        """The job's environment as this back end's workers should get it."""

    @abstractmethod
    def dismiss(self, caller: str) -> None:
        """Ends the worker processes that have served this caller, whose jobs are over."""

    def _start_coordinator(
        self,
        nodes: "Nodes",
        first_workers: list[range],
        configuration: Configuration,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.coordinator = coordinator.Coordinator(
            nodes,
            scheduler.Scheduler(
                first_workers,
                policy=configuration.policy,
                heartbeat_timeout_s=configuration.heartbeat_timeout_s,
                checkpoint_s=configuration.checkpoint_s,
                usual_silence_s=self.usual_silence_s,
            ),
        )
        cleanup.callback(self.coordinator.stop)

    @property
    def workers(self) -> int:
        return len(self.files.cluster_view().nodes)

    @property
    def is_healthy(self) -> bool:
        return self.coordinator.breakdown is None and os.path.isdir(self.scratch)

    def new_job(
        self, plan: "JobPlan", outputs: "Sequence[Output]", cache: "caches.Cache | None" = None
    ) -> "job.Job":
        return job.Job(self, plan, outputs, cache or self._cache)

    def uncache(self, tokens: Sequence[str]) -> None:
        self._cache.remove(tokens)

    def new_cache(self) -> "caches.Cache":
        return caches.Cache(f"{self.scratch}/cache-{os.urandom(8).hex()}", self.files)
