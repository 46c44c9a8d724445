"""What an engine's jobs run on: a coordinator, its nodes and their scratch files."""

import contextlib
import itertools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from unskew.caller.environment import JobEnvironment
from unskew.driver.files import ScratchFiles
from unskew.errors import ConfigError
from unskew.node.scratch import open_scratch

if TYPE_CHECKING:
    from unskew.driver.caches import Cache
    from unskew.driver.coordinator import AnyNodes
    from unskew.driver.job import Job
    from unskew.plan.job_plan import JobPlan
    from unskew.storage.output import Output

_LEAST_WORKER_MEMORY = 128 << 10


class Configuration(NamedTuple):
    # None leaves these two to the back end.
    workers: int | None
    memory: int | None
    policy: str
    heartbeat_timeout_s: float
    checkpoint_s: float
    scratch_dir: str | None
    ray_address: str | None = None


def require_memory(memory: int, workers: int) -> None:
    if memory < workers * _LEAST_WORKER_MEMORY:
        raise ConfigError(f"memory is {memory:,} bytes; give each worker 128KB at the least")


class Backend:
    files: ScratchFiles
    worker_memory: int

    def __init__(self, configuration: Configuration) -> None:
        self.next_job_id = itertools.count(1).__next__
        with contextlib.ExitStack() as cleanup:
            scratch = open_scratch(configuration.scratch_dir)
            cleanup.callback(scratch.remove)
            self.scratch = scratch.path
            self._open(configuration, cleanup)
            self._cache = self.new_cache()
            self.close = cleanup.pop_all().close

    def _open(self, configuration: Configuration, cleanup: contextlib.ExitStack) -> None:
        raise NotImplementedError

    def prepared(self, environment: JobEnvironment) -> JobEnvironment:
        """As its workers should get it."""
        raise NotImplementedError

    def dismiss(self, caller: str) -> None:
        """Ends the worker processes that have served this caller, whose jobs are over."""
        raise NotImplementedError

    def _coordinate(
        self,
        nodes: "AnyNodes",
        first_workers: list[range],
        configuration: Configuration,
        cleanup: contextlib.ExitStack,
    ) -> None:
        from unskew.driver.coordinator import Coordinator
        from unskew.scheduling.scheduler import Scheduler

        times_s = configuration.heartbeat_timeout_s, configuration.checkpoint_s
        self.coordinator = Coordinator(
            nodes, Scheduler(first_workers, configuration.policy, *times_s)
        )
        cleanup.callback(self.coordinator.stop)

    @property
    def workers(self) -> int:
        return len(self.files.cluster_view().nodes)

    @property
    def is_sound(self) -> bool:
        return self.coordinator.breakdown is None and os.path.isdir(self.scratch)

    def new_job(
        self, plan: "JobPlan", outputs: "Sequence[Output]", cache: "Cache | None" = None
    ) -> "Job":
        from unskew.driver.job import Job

        return Job(self, plan, outputs, cache or self._cache)

    def new_cache(self) -> "Cache":
        from unskew.driver.caches import Cache

        return Cache(f"{self.scratch}/cache-{os.urandom(8).hex()}", self.files)
