"""The embedded back end: one node and its coordinator, inside the driver's process."""

import contextlib
from dataclasses import replace

from unskew.backends.base import Backend, Configuration
from unskew.caller.environment import JobEnvironment
from unskew.driver.files import ScratchFiles
from unskew.errors import ConfigError
from unskew.node.gpus import assign_gpus, usable_gpus
from unskew.node.node import Node


class EmbeddedBackend(Backend):
    def _open(self, configuration: Configuration, cleanup: contextlib.ExitStack) -> None:
        workers, memory = configuration.workers, configuration.memory
        assert workers is not None and memory is not None
        self.files, self.worker_memory = ScratchFiles(workers), memory // workers
        per_worker = configuration.gpus_per_worker
        gpus = assign_gpus(usable_gpus(), workers, per_worker) if per_worker else []
        try:
            self._node = Node(workers, self.scratch, gpus)
            cleanup.callback(self._node.close)
            self._node.start_workers()
        except OSError as error:
            raise ConfigError(f"cannot start {workers} workers: {error}; use fewer") from None
        self._start_coordinator(self._node, [range(workers)], configuration, cleanup)

    def prepared(self, environment: JobEnvironment) -> JobEnvironment:
        return replace(environment, variables=self._node.worker_variables(environment.variables))

    def dismiss(self, caller: str) -> None:
        self._node.dismiss(caller)
