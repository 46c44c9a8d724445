"""The embedded back end: one node and its coordinator, inside the driver's process."""

import contextlib
import itertools
import os
from typing import TYPE_CHECKING, NamedTuple

from unskew.errors import ConfigError
from unskew.runtime.node import Node
from unskew.runtime.scratch import open_scratch

if TYPE_CHECKING:
    from unskew.runtime.caches import Cache
    from unskew.runtime.commit import Output
    from unskew.runtime.job import Job
    from unskew.runtime.program import Program


class Configuration(NamedTuple):
    workers: int
    memory: int
    policy: str
    heartbeat_timeout_s: float
    checkpoint_s: float
    scratch_dir: str | None


class Embedded:
    def __init__(self, configuration: Configuration) -> None:
        workers, memory, policy, timeout_s, checkpoint_s, scratch_dir = configuration
        self.workers, self.worker_memory = workers, memory // workers
        self.next_job_id = itertools.count(1).__next__
        with contextlib.ExitStack() as cleanup:
            scratch = open_scratch(scratch_dir)
            cleanup.callback(scratch.remove)
            self.scratch = scratch.path
            try:
                self.node = Node(workers, self.scratch)
                cleanup.callback(self.node.close)
                self.node.start_workers()
            except OSError as error:
                raise ConfigError(f"cannot start {workers} workers: {error}; use fewer") from None
            # Imported only now, so that it loads while the workers start.
            from unskew.runtime.coordinator import Coordinator
            from unskew.scheduling.layout import Layout
            from unskew.scheduling.scheduler import Scheduler

            scheduler = Scheduler(Layout(workers), policy, timeout_s, checkpoint_s)
            self.coordinator = Coordinator(self.node, scheduler)
            cleanup.callback(self.coordinator.stop)
            self._cache = self.new_cache()
            self.close = cleanup.pop_all().close

    @property
    def is_sound(self) -> bool:
        return self.coordinator.breakdown is None and os.path.isdir(self.scratch)

    def new_job(
        self, program: "Program", output: "Output | None", cache: "Cache | None" = None
    ) -> "Job":
        from unskew.runtime.job import Job

        return Job(self, program, output, cache or self._cache)

    def new_cache(self) -> "Cache":
        from unskew.runtime.caches import Cache

        return Cache(f"{self.scratch}/cache-{os.urandom(8).hex()}")
