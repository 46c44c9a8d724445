"""The server: a thread for each connection, in front of one engine."""

import contextlib
import json
import os
import resource
import socket
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from inspect import GEN_CREATED, getgeneratorstate
from multiprocessing.connection import Connection, wait

from unskew.backends.base import Configuration
from unskew.backends.opening import open_backend
from unskew.caller.blobs import Blob
from unskew.driver.caches import Cache
from unskew.driver.job import Job
from unskew.driver.job_payload import JobPayload
from unskew.errors import ConfigError, Error, ServerError
from unskew.reporting.status import JobProgress
from unskew.serving.protocol import (
    CancelJob,
    Dismiss,
    Ended,
    JobStatus,
    KeepBlobs,
    KeepCache,
    Listing,
    ListJobs,
    News,
    Started,
    Submit,
    Uncache,
    Wanted,
    greeting,
)

_POLL_S = 0.05
_HEALTH_CHECK_S = 1.0
# A client that is suspended takes no messages, and must not hold up the server's end.
_PATIENCE_S = 5.0
_OPEN_FILES = 10_240  # the most that macOS is sure to grant
# A job holds its socket twice and its output's lock, and has a file or two open meanwhile.
_FILES_PER_JOB = 6
# Two pipes for each process that is running, paused or waiting to close classes.
_FILES_PER_WORKER = 32


class Server:
    def __init__(self, configuration: Configuration) -> None:
        local_workers = 0 if configuration.ray_address else configuration.workers or 0
        spare_files = _raise_file_limit() - (local_workers + 1) * _FILES_PER_WORKER
        self._most_jobs = max(1, spare_files // _FILES_PER_JOB)
        self._configuration, self._engine = configuration, open_backend(configuration)
        self._greeting = json.dumps(greeting()).encode()
        self._lock = threading.Lock()
        self._jobs: dict[int, tuple[Job, Submit]] = {}
        self._caches: dict[str | None, Cache] = {}
        self._sessions: dict[threading.Thread, socket.socket] = {}
        self._stop_error: ServerError | None = None

    @property
    def workers(self) -> int:
        return self._engine.workers

    def serve(self, listener: socket.socket) -> None:
        """Runs until it is interrupted, or its engine can run no more jobs."""
        while self._engine.is_healthy:
            if wait([listener], _HEALTH_CHECK_S):  # `select` refuses descriptors from 1024 on
                try:
                    client, _ = listener.accept()
                except OSError:  # out of descriptors, until a session ends
                    time.sleep(_POLL_S)
                    continue
                session = threading.Thread(target=self._session, args=(client,), daemon=True)
                with self._lock:
                    session.start()
                    self._sessions[session] = client
        raise self._engine.coordinator.breakdown or ServerError("the scratch folder was removed")

    def close(self) -> None:
        with self._lock:
            self._stop_error = ServerError("the server was stopped before the job had finished")
            for job, _ in self._jobs.values():
                job.interrupt(self._stop_error)
            sessions = dict(self._sessions)
        deadline_s = time.monotonic() + _PATIENCE_S
        for session, client in sessions.items():
            session.join(deadline_s - time.monotonic())
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
            session.join()
        self._engine.close()

    def _session(self, client: socket.socket) -> None:
        try:
            with (
                contextlib.suppress(EOFError, OSError),
                Connection(os.dup(client.fileno())) as connection,
            ):
                connection.send_bytes(self._greeting)
                match connection.recv():
                    case Submit() as request:
                        connection.send(self._run(request, connection))
                    case KeepCache(cache=name):
                        self._keep_cache(name, connection)
                    case Uncache(cache=name, tokens=tokens):
                        if (cache := self._caches.get(name)) is not None:
                            cache.remove(tokens)
                        connection.send(Ended())
                    case KeepBlobs(caller=caller):
                        self._until_closed(connection, partial(self._engine.blobs.drop, caller))
                    case Dismiss(caller=caller):
                        self._engine.blobs.drop(caller)
                        self._engine.dismiss(caller)
                        connection.send(Ended())
                    case ListJobs():
                        connection.send(self._listing())
                    case CancelJob(job=job):
                        connection.send(self._cancel(job))
        finally:
            with self._lock:
                del self._sessions[threading.current_thread()]
                client.close()

    def _keep_cache(self, name: str, connection: Connection) -> None:
        self._caches[name] = self._engine.new_cache()
        self._until_closed(connection, lambda: self._caches.pop(name).drop())

    def _until_closed(self, connection: Connection, drop: Callable[[], None]) -> None:
        try:
            connection.send(Started())
            while self._stop_error is None and not connection.poll(_HEALTH_CHECK_S):
                pass
        finally:
            drop()

    def _run(self, request: Submit, connection: Connection) -> Ended:
        sending = threading.Lock()

        def send(message: News) -> None:
            with sending:
                connection.send(message)

        with self._lock:
            if self._stop_error is not None:
                return Ended(error=self._stop_error)
            if len(self._jobs) >= self._most_jobs:
                cause = f"the server has {self._most_jobs:,} jobs, all that its open files allow"
                return Ended(error=ServerError(f"{cause}; wait for one to end"))
            if (cache := self._caches.get(request.cache)) is None and request.cache is not None:
                cause = "the server has been restarted, and has lost this engine's cache"
                return Ended(error=ServerError(f"{cause}; make a new Engine"))
            job = self._engine.new_job(request.plan, request.outputs, cache)
            self._jobs[job.id] = job, request
        job.deliver = job.notify = send
        try:
            # Started comes before any block, since the job's thread waits for the lock.
            with sending:
                job.start(_payload(connection), on_finish=self._retire)
                with contextlib.suppress(OSError):
                    connection.send(Started())
        except Error as error:
            return Ended(error=error)
        _report_progress(job, connection, send)
        if job.error is None or isinstance(job.error, Error):
            return Ended(reports=job.reports, error=job.error, cached=frozenset(job.cached))
        return Ended(error=Error(f"the server failed: {type(job.error).__name__}: {job.error}"))

    def _retire(self, job: Job) -> None:
        with self._lock:
            del self._jobs[job.id]

    def _listing(self) -> Listing:
        with self._lock:
            jobs = [_status(*each) for each in self._jobs.values()]
        return Listing(workers=self.workers, policy=self._configuration.policy, jobs=jobs)

    def _cancel(self, id: int) -> Ended:
        with self._lock:
            if id not in self._jobs:
                return Ended(error=ConfigError(f"there is no job {id}; `unskew jobs` lists them"))
            job, _ = self._jobs[id]
        job.cancel()
        if job.finished.wait(_PATIENCE_S):
            return Ended()
        cause = f"job {id} is cancelled but has not ended yet; is its client suspended?"
        return Ended(error=ServerError(cause))


def _payload(connection: Connection) -> JobPayload:
    def chunks(size: int) -> Generator[bytes, None, None]:
        connection.send(Wanted(chunks=True))
        while size > 0:
            yield (chunk := connection.recv_bytes())
            size -= len(chunk)

    for message in iter(connection.recv, None):
        if isinstance(message, Blob):
            yield replace(message, chunks=(asking := chunks(message.size)))
            if getgeneratorstate(asking) == GEN_CREATED:
                connection.send(Wanted(chunks=False))
        else:
            yield message


def _raise_file_limit() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return max(soft, wanted)


def _report_progress(job: Job, connection: Connection, send: Callable[[News], None]) -> None:
    """Reports progress until the job has ended, and cancels it if its client hangs up."""
    reported = JobProgress()
    try:
        while not job.finished.wait(_POLL_S) and not connection.poll():
            if (progress := job.progress()) != reported:
                send(reported := progress)
    finally:
        job.cancel()
        job.finished.wait()


def _status(job: Job, request: Submit) -> JobStatus:
    activity = job.channel.activity
    return JobStatus(
        id=job.id,
        name=request.name,
        user=request.user,
        age_s=time.monotonic() - job.started_s,
        phase=job.progress().phase,
        running=activity.running,
        paused=activity.paused,
        preemptions=job.channel.incidents["preemptions"],
    )
