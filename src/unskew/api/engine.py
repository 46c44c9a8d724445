"""The engine, and which one a job uses."""

import atexit
import os
import sys
import threading
from collections.abc import Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Self

from unskew.api.sizes import parse_size
from unskew.errors import ConfigError, Error
from unskew.operators.logical import Branch
from unskew.planning.plans import require_count
from unskew.reporting.terminal import printable
from unskew.runtime import role
from unskew.runtime.commit import Output
from unskew.runtime.embedded import Embedded
from unskew.runtime.options import JobOptions
from unskew.runtime.resources import usable_cores, usable_memory
from unskew.scheduling.policies import POLICIES

if TYPE_CHECKING:
    from unskew.runtime.job import Job

MOST_WORKERS = 1024
_LEAST_WORKER_MEMORY = 128 << 10

_entered: list[tuple["Engine", int]] = []  # with the thread that entered each
_default: "Engine | None" = None
_default_lock = threading.Lock()


class Engine:
    """Worker processes on this machine, shared by the jobs that run inside its `with` block.

    `workers` defaults to the usable cores and `memory`, for them all, to half of the machine's.
    A worker that is silent for `heartbeat_timeout_s` is replaced, and a task commits what it has
    done every `checkpoint_s`.
    """

    def __init__(
        self,
        *,
        workers: int | None = None,
        memory: int | str | None = None,
        scheduler: str = "fcs",
        address: str | None = None,
        scratch_dir: str | os.PathLike[str] | None = None,
        heartbeat_timeout_s: float = 10.0,
        checkpoint_s: float = 10.0,
    ) -> None:
        if role.is_worker:
            raise ConfigError(
                "a job cannot be started inside a worker; if a module starts one when it is "
                "imported, put that under `if __name__ == '__main__':`"
            )
        workers = usable_cores() if workers is None else require_count(workers, "workers")
        if workers > MOST_WORKERS:
            raise ConfigError(f"workers is {workers}, past the limit of {MOST_WORKERS:,}")
        memory = usable_memory() // 2 if memory is None else parse_size(memory, "memory")
        if memory < workers * _LEAST_WORKER_MEMORY:
            raise ConfigError(f"memory is {memory:,} bytes; give each worker 128KB at the least")
        if scheduler not in POLICIES:
            raise ConfigError(f"scheduler is {scheduler!r}; use one of {', '.join(POLICIES)}")
        if address is not None:
            raise ConfigError(f"address={address!r} is not available in this release")
        if not isinstance(heartbeat_timeout_s, int | float) or not heartbeat_timeout_s >= 0.5:
            raise ConfigError(f"heartbeat_timeout_s is {heartbeat_timeout_s!r}; use 0.5 or more")
        if not isinstance(checkpoint_s, int | float) or not checkpoint_s > 0:
            raise ConfigError(f"checkpoint_s is {checkpoint_s!r}; use a positive number")
        if not isinstance(scratch_dir, str | os.PathLike | None):
            raise ConfigError(f"scratch_dir is {scratch_dir!r}; give the path of a folder")
        scratch = None if scratch_dir is None else os.path.expanduser(scratch_dir)
        self._settings = workers, memory, scheduler, heartbeat_timeout_s, checkpoint_s, scratch
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._backend: Embedded | None = None
        self._jobs: set[Job] = set()
        self._failed_jobs: list[Job] = []
        self._is_closed = False

    def __enter__(self) -> Self:
        self._started()
        _entered.append((self, threading.get_ident()))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        _entered.remove(next(entry for entry in reversed(_entered) if entry[0] is self))
        if not any(engine is self for engine, _ in _entered):
            self._close(cancel=error is not None)

    def close(self) -> None:
        """Waits for the running jobs, then ends the workers and removes the scratch files.

        If a job failed and no one has waited for it, this raises its error.
        """
        self._close(cancel=False)

    def _close(self, cancel: bool) -> None:
        if os.getpid() != self._process:
            return
        with self._lock:
            self._is_closed = True
            backend, self._backend = self._backend, None
            jobs = list(self._jobs)
        atexit.unregister(self._close_at_exit)
        try:
            for job in () if cancel else jobs:
                job.finished.wait()
        finally:
            for job in jobs:
                job.cancel()
            for job in jobs:
                job.finished.wait()
            if backend is not None:
                backend.close()
        failed, self._failed_jobs = self._failed_jobs, []
        for job in failed:
            if not cancel and not job.is_awaited and job.error is not None:
                raise job.error.with_traceback(None)

    def _close_at_exit(self) -> None:
        try:
            self._close(cancel=hasattr(sys, "last_value"))  # set by an uncaught exception
        except Error as error:
            message = printable(str(error), keep="\n\t")
            print(f"unskew: a job that was never waited for failed: {message}", file=sys.stderr)

    def _retire(self, job: "Job") -> None:
        if job.error is not None and not job.is_awaited:
            self._failed_jobs.append(job)
        self._jobs.discard(job)

    def _started(self) -> Embedded:
        with self._lock:
            if self._is_closed or os.getpid() != self._process:
                raise ConfigError("this engine is closed, or another process's; make a new one")
            if self._backend is None:
                self._backend = Embedded(*self._settings)
                atexit.register(self._close_at_exit)
            return self._backend

    def _submit(self, branches: Sequence[Branch], options: JobOptions, path: str | None) -> "Job":
        self._started()
        # Imported only now, so that these load while the workers start.
        from unskew.runtime.job import Job
        from unskew.runtime.program import Program

        program = Program(branches, options)
        output = None if path is None else Output(path, options.overwrite, program.input_paths)
        with self._lock:
            job = Job(self._started(), program, output)
            self._jobs.add(job)
            job.start(on_finish=self._retire)
        return job

    def _is_usable(self) -> bool:
        backend = self._backend
        is_sound = backend is None or (
            backend.coordinator.breakdown is None and os.path.isdir(backend.scratch)
        )
        return is_sound and not self._is_closed and self._process == os.getpid()


def current_engine() -> Engine:
    """The innermost engine of this thread, else of any thread, else the default one."""
    global _default
    entered = [entry for entry in _entered if entry[0]._process == os.getpid()]
    if entered:
        own = [engine for engine, thread in entered if thread == threading.get_ident()]
        return own[-1] if own else entered[-1][0]
    with _default_lock:
        if _default is None or not _default._is_usable():
            _default = Engine()
        return _default
