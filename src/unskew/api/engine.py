"""The engine, and which one a job uses."""

import atexit
import logging
import os
import shutil
import sys
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Self, cast
from weakref import WeakSet

from unskew.api.caches import EngineCaches
from unskew.api.settings import (
    CHECKPOINT_S,
    HEARTBEAT_TIMEOUT_S,
    SCHEDULER,
    Settings,
    check_backend,
    require_working_folder,
)
from unskew.api.termination import add_cleanup, remove_cleanup
from unskew.backends.base import Backend, Configuration
from unskew.backends.opening import open_backend
from unskew.errors import Cancelled, ConfigError, Error
from unskew.lazy import LazyModule
from unskew.node.launcher import stop_early_server
from unskew.operators.failures import load_details
from unskew.reporting.terminal import printable
from unskew.reporting.wording import counted
from unskew.storage.output import Output
from unskew.worker import role

if TYPE_CHECKING:
    from unskew.api.compiling import Compilation
    from unskew.backends.inline import InlineBackend
    from unskew.driver.job_handle import JobHandle
    from unskew.serving import client
else:
    client = LazyModule("unskew.serving.client")

# The engines whose blocks this thread, or this asyncio task, is inside.
_entered: ContextVar[tuple["Engine", ...]] = ContextVar("entered", default=())
_default: "Engine | None" = None
_default_lock = threading.Lock()


class Engine:
    """Worker processes on this machine, shared by the jobs that run inside its `with` block.

    `workers` defaults to the usable cores and `memory`, for them all, to half of the machine's.
    A worker that is silent for `heartbeat_timeout_s` is replaced, and a task commits what it has
    done every `checkpoint_s`. With `address="ray"` or "ray:HOST:PORT" the workers are on a Ray
    cluster, and with any other address, jobs go to the `unskew serve` at that socket.

    With `gpus_per_worker`, each worker has GPUs of its own, or a share of one, and sees no others.
    With `workers=0`, a job runs in the thread that starts it, where debuggers and mocks work.

    The end of the block waits for the jobs, or cancels them if the block raises. A block belongs to
    its own thread or asyncio task. SIGTERM and SIGHUP wait up to 20 s for the jobs' files to be
    removed, if the main thread started the engine.

    **Your modules.** A worker imports your module, and then makes its values the same as the
    script's, including the attributes of its classes and objects, and default arguments. Plain
    values of up to 1 MB always travel, and others only if the job's code can reach them. To notice
    what the script replaces, `import unskew` adds a finder to `sys.meta_path`. A job does not see
    that the script has deleted a module's name, replaced a special method, set an attribute of an
    enum's member, or set an event or a context variable. Two values that the script has changed no
    longer share an unnamed part, such as the memory of an array and its view.

    **Large objects.** Workers map the arrays of NumPy, pandas and Arrow copy-on-write, so what a
    function writes to one stays in its own process and job. Each worker loads its own copy of other
    large objects. Every job hashes them when it is submitted, and so notices a change in place. The
    engine keeps the files of its last job, and earlier ones up to 1 GB in all.

    **Processes.** A process serves no other job once a job has changed an object of your modules in
    it, imported one of them that the script has not, left a thread running, or changed a library's
    names or the process's settings. It ends as a Python program does, and gets five seconds for its
    threads and `atexit` handlers. No task still runs once its job has ended.

    >>> with unskew.Engine(workers=2, memory="1GB"):
    ...     unskew.from_items(range(3)).map(str).collect()
    ['0', '1', '2']
    """

    def __init__(
        self,
        *,
        workers: int | None = None,
        memory: int | str | None = None,
        scheduler: str = SCHEDULER,
        address: str | os.PathLike[str] | None = None,
        scratch_dir: str | os.PathLike[str] | None = None,
        heartbeat_timeout_s: float = HEARTBEAT_TIMEOUT_S,
        checkpoint_s: float = CHECKPOINT_S,
        gpus_per_worker: float | None = None,
    ) -> None:
        if role.is_worker:
            raise ConfigError(
                "a job cannot be started inside a worker; if a module starts one when it is "
                "imported, put that under `if __name__ == '__main__':`"
            )
        require_working_folder()
        given = Settings(
            workers,
            memory,
            scheduler,
            heartbeat_timeout_s,
            checkpoint_s,
            scratch_dir,
            gpus_per_worker,
        )
        self._location = check_backend(address, given)
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._backend: Backend | client.ServerBackend | None = None
        self._jobs: dict[JobHandle, Compilation] = {}
        self._failed_jobs: list[JobHandle] = []
        self._failures_lock = threading.Lock()
        self._caches = EngineCaches(self._uncache)
        self._is_closed = False
        self._open_blocks = 0
        self._started_jobs: WeakSet[JobHandle] = WeakSet()
        self._on_termination: Callable[[], None] | None = None

    def __enter__(self) -> Self:
        with self._lock:
            self._started()
            self._open_blocks += 1
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        entered = list(reversed(_entered.get()))
        if self in entered:  # a block in a generator may end in another thread
            entered.remove(self)
        _entered.set(tuple(reversed(entered)))
        with self._lock:
            self._open_blocks -= 1
            is_last = not self._open_blocks
        if is_last:
            self._close(cancel=error is not None)

    def close(self) -> None:
        """Waits for the running jobs, then ends the workers and removes the scratch files.

        If a job failed and no one has waited for it, this raises its error.

        >>> engine = unskew.Engine(workers=1)
        >>> run = unskew.from_items(range(3)).write_text("out", engine=engine, wait=False)
        >>> engine.close()
        >>> run
        <unskew.Run: finished>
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
                if self._on_termination is not None:
                    remove_cleanup(self._on_termination)
                    self._on_termination = None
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

    def _abandon(self, backend: Backend) -> None:
        """As `_close`, for a signal that may come at any moment, even in the middle of that."""
        self._is_closed = True
        jobs = list(self._jobs)
        for job in jobs:
            job.cancel()
        for job in jobs:
            if job in self._started_jobs:  # another may be loading, in the interrupted thread
                job.finished.wait()
        backend.close()
        shutil.rmtree(backend.scratch, ignore_errors=True)
        # Last, since logging takes locks. A shell reports the signal, but a log would just stop.
        cancelled = sum(isinstance(job.error, Cancelled) for job in jobs)
        if cancelled and (logger := logging.getLogger("unskew")).hasHandlers():
            logger.warning("a signal cancelled %s, and ends the program", counted(cancelled, "job"))

    def _retire(self, job: "JobHandle") -> None:
        if isinstance(job.error, Error):
            load_details(job.error)
        with self._failures_lock:
            # An error that has been raised holds on to its caller's frames.
            unseen = [*self._failed_jobs, job]
            self._failed_jobs = [other for other in unseen if other.error and not other.is_awaited]
        compilation = self._jobs.pop(job)
        paths = (file.path for file in compilation.plan.input_files)
        self._caches.end_job(compilation.caches, job.cached, compilation.classes, paths)

    def _uncache(self, tokens: list[str]) -> None:
        if (backend := self._backend) is not None:
            backend.uncache(tokens)

    def _started(self) -> "Backend | client.ServerBackend":
        with self._lock:
            if self._is_closed or os.getpid() != self._process:
                raise ConfigError("this engine is closed, or another process's; make a new one")
            if self._backend is None:
                self._backend = _open_backend(self._location)
                atexit.register(self._close_at_exit)
                if isinstance(self._backend, Backend):
                    self._on_termination = partial(self._abandon, self._backend)
                    add_cleanup(self._on_termination)
            return self._backend

    @property
    def _is_inline(self) -> bool:
        return isinstance(self._location, Configuration) and self._location.workers == 0

    def _submit(
        self,
        compilation: "Compilation",
        outputs: Sequence[Output],
        deliver: Callable[[bytes], object] | None = None,
    ) -> "JobHandle":
        start = partial(self._start_job, compilation, outputs, deliver)
        if self._is_inline:
            return cast("InlineBackend", self._started()).run(start, compilation.functions)
        return start()

    def _start_job(
        self,
        compilation: "Compilation",
        outputs: Sequence[Output],
        deliver: Callable[[bytes], object] | None,
    ) -> "JobHandle":
        with self._lock:
            job = self._started().new_job(compilation.plan, outputs)
            if any(output.store is not None for output in outputs):
                # pyarrow shuts S3 down at exit, and the last to register is the first to run.
                atexit.unregister(self._close_at_exit)
                atexit.register(self._close_at_exit)
            job.deliver = deliver or job.deliver
            self._jobs[job] = compilation
        self._caches.begin_job(compilation.caches)
        # Outside the lock: pickling many items must not hold up another thread's job.
        job.start(compilation.payload(self._is_inline), on_finish=self._retire)
        self._started_jobs.add(job)
        return job

    def _is_usable(self) -> bool:
        is_healthy = self._backend is None or self._backend.is_healthy
        return is_healthy and not self._is_closed and self._process == os.getpid()


def _open_backend(location: Configuration | str) -> "Backend | client.ServerBackend":
    if isinstance(location, str) or location.ray_address is not None or not location.workers:
        stop_early_server()
    if isinstance(location, Configuration):
        return open_backend(location)
    return client.ServerBackend(location)


def current_scratch_dir() -> str | None:
    """That of the innermost block's engine, if it has one on this machine."""
    location = next((engine._location for engine in reversed(_entered.get())), None)
    return location.scratch_dir if isinstance(location, Configuration) else None


def current_engine() -> Engine:
    """That of the innermost block that this thread is inside, or else the default one."""
    global _default
    for engine in reversed(_entered.get()):
        if engine._open_blocks and engine._process == os.getpid():
            return engine
    with _default_lock:
        if _default is None or not _default._is_usable():
            _default = Engine()
        return _default
