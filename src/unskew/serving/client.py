"""The back end of an engine with an address, and the requests of `jobs` and `cancel`."""

import contextlib
import json
import os
import pwd
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from weakref import WeakSet

from unskew.caller.blobs import Blob
from unskew.caller.environment import JobEnvironment
from unskew.caller.logs import Note
from unskew.driver.job_handle import JobHandle
from unskew.driver.job_payload import DataBlock, JobPayload
from unskew.errors import ServerError
from unskew.operators.materialize import Persist
from unskew.plan.job_plan import JobPlan
from unskew.reporting.status import JobProgress
from unskew.serving.protocol import (
    VERSION,
    CancelJob,
    Dismiss,
    Ended,
    KeepBlobs,
    KeepCache,
    Listing,
    ListJobs,
    Reply,
    Request,
    Submit,
    Uncache,
    Wanted,
    greeting,
)
from unskew.storage.output import Output

_GREETING_TIMEOUT_S = 10
_LONGEST_GREETING = 1 << 16

_open_connections: WeakSet["_ServerConnection"] = WeakSet()


def _close_connections() -> None:
    """A forked copy of a connection would keep the server from seeing its client die."""
    for connection in list(_open_connections):
        connection.close()


os.register_at_fork(after_in_child=_close_connections)


class _ServerConnection:
    def __init__(self, address: str, runs_jobs: bool) -> None:
        self._address = address
        self._socket = socket.socket(socket.AF_UNIX)
        # A `Connection` cannot use a socket that `socket.setdefaulttimeout` has made non-blocking.
        self._socket.setblocking(True)
        self._connection = Connection(os.dup(self._socket.fileno()))
        _open_connections.add(self)
        try:
            self._connect()
            self._check(self._greeting(), runs_jobs)
        except BaseException:
            self.close()
            raise

    def send(self, message: Request | DataBlock | Blob | JobEnvironment | bytes) -> None:
        try:
            if isinstance(message, bytes):
                self._connection.send_bytes(message)
            else:
                self._connection.send(message)
        except OSError:
            # A server that gives up on a job says why before it hangs up.
            _raise_if_failed(self.receive())
            raise

    def receive(self) -> Reply:
        try:
            reply: Reply = self._connection.recv()
            return reply
        except (EOFError, OSError):
            raise ServerError(
                f"the server at {self._address!r} has gone; start it again with `unskew serve`"
            ) from None

    def offer(self, blob: Blob) -> None:
        self.send(replace(blob, chunks=()))
        _raise_if_failed(reply := self.receive())
        for chunk in blob.chunks if reply == Wanted(chunks=True) else ():
            self.send(chunk)

    def is_hung_up(self) -> bool:
        """For a connection on which the server has no more to say."""
        return self._connection.poll()

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._connection.close()
        self._socket.close()

    def _connect(self) -> None:
        try:
            self._socket.connect(self._address)
        except OSError as error:
            is_barred = isinstance(error, PermissionError)
            remedy = "its owner can admit you with `--group`" if is_barred else "see `unskew serve`"
            raise ServerError(
                f"cannot reach a server at {self._address!r}: {error.strerror or error}; {remedy}"
            ) from None

    def _greeting(self) -> dict[str, object]:
        with contextlib.suppress(EOFError, OSError, ValueError):
            if self._connection.poll(_GREETING_TIMEOUT_S):
                said = json.loads(self._connection.recv_bytes(_LONGEST_GREETING))
                if isinstance(said, dict) and "unskew" in said:
                    return said
        raise ServerError(f"{self._address!r} does not answer as a running `unskew serve` does")

    def _check(self, said: dict[str, object], runs_jobs: bool) -> None:
        if said["unskew"] != VERSION or (runs_jobs and said != greeting()):
            raise ServerError(
                f"the server at {self._address!r} runs in another Python environment, or unskew "
                "was upgraded since it started; use its environment, or start it again from yours"
            )


class ServerBackend:
    is_healthy = True
    scratch = None  # the server's is its own

    def __init__(self, address: str) -> None:
        self._address = address
        _ServerConnection(address, runs_jobs=True).close()
        # Each engine has worker processes of its own, which end when it closes.
        self._caller: str | None = None
        self._cache: str | None = None
        self._cache_connection: _ServerConnection | None = None
        self._blobs_connection: _ServerConnection | None = None
        self._blobs_lock = threading.Lock()

    def new_job(self, plan: JobPlan, outputs: Sequence[Output]) -> "RemoteJob":
        name = plan.options.name or os.path.basename(sys.argv[0] if sys.argv else "")
        has_cache = any(isinstance(stage.last.operator, Persist) for stage in plan.graph.stages)
        if has_cache and self._cache is None:
            self._keep_cache()
        self._caller = self._caller or os.urandom(8).hex()
        request = Submit(plan=plan, outputs=outputs, name=name, user=_user(), cache=self._cache)
        return RemoteJob(self._address, request, self._caller, self._keep_blobs)

    def uncache(self, tokens: Sequence[str]) -> None:
        if self._cache is not None:
            _ask(self._address, Uncache(cache=self._cache, tokens=tokens))

    def _keep_cache(self) -> None:
        self._cache_connection = _ServerConnection(self._address, runs_jobs=True)
        self._cache_connection.send(request := KeepCache(cache=os.urandom(8).hex()))
        self._cache_connection.receive()
        self._cache = request.cache

    def _keep_blobs(self, caller: str) -> None:
        """The server drops them when this connection closes, even if this process is killed."""
        with self._blobs_lock:
            if self._blobs_connection is not None:
                if not self._blobs_connection.is_hung_up():
                    return
                self._blobs_connection.close()  # the server has been restarted
                self._blobs_connection = None
            self._blobs_connection = _ServerConnection(self._address, runs_jobs=True)
            self._blobs_connection.send(KeepBlobs(caller=caller))
            self._blobs_connection.receive()

    def close(self) -> None:
        """Each job has its own connection, and the server goes on."""
        if self._caller is not None:
            with contextlib.suppress(ServerError):
                _ask(self._address, Dismiss(caller=self._caller))
        for connection in filter(None, [self._cache_connection, self._blobs_connection]):
            connection.close()


class RemoteJob(JobHandle):
    def __init__(
        self, address: str, request: Submit, caller: str, keep_blobs: Callable[[str], None]
    ) -> None:
        super().__init__(request.plan)
        self._keep_blobs = keep_blobs
        self._address, self._request, self._caller = address, request, caller
        self._job_connection: _ServerConnection | None = None
        self._is_cancelled = False
        self._progress = JobProgress()

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._job_connection is not None:
            self._job_connection.hang_up()

    def progress(self) -> JobProgress:
        return self._progress

    def _load(self, payload: JobPayload) -> None:
        with contextlib.ExitStack() as cleanup:
            connection = _ServerConnection(self._address, runs_jobs=True)
            cleanup.callback(connection.close)
            connection.send(self._request)
            for message in payload:
                if isinstance(message, Blob):
                    self._keep_blobs(self._caller)
                    connection.offer(replace(message, caller=self._caller))
                elif isinstance(message, JobEnvironment):
                    connection.send(replace(message, caller=self._caller))
                else:
                    connection.send(message)
            _raise_if_failed(connection.receive())
            cleanup.pop_all()
        self._job_connection = connection
        if self._is_cancelled:
            connection.hang_up()

    def _run(self) -> None:
        assert self._job_connection is not None
        with contextlib.closing(self._job_connection):
            while not isinstance(message := self._job_connection.receive(), Ended):
                if isinstance(message, bytes):
                    self.deliver(message)
                elif isinstance(message, Note):
                    with contextlib.suppress(Exception):  # a filter that raises
                        self.notify(message)
                elif isinstance(message, JobProgress):
                    self._progress = message
        self.reports, self.error, self.cached = message.reports, message.error, set(message.cached)


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in many containers
        return str(os.getuid())


def listings(address: str) -> Iterator[Listing]:
    while True:
        listing = _ask(address, ListJobs())
        assert isinstance(listing, Listing)
        yield listing


def cancel_job(address: str, job: int) -> None:
    _raise_if_failed(_ask(address, CancelJob(job=job)))


def _raise_if_failed(reply: Reply) -> None:
    if isinstance(reply, Ended) and reply.error is not None:
        raise reply.error from None


def _ask(address: str, request: ListJobs | CancelJob | Dismiss | Uncache) -> Reply:
    with contextlib.closing(_ServerConnection(address, runs_jobs=False)) as connection:
        connection.send(request)
        return connection.receive()
