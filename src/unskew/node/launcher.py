"""Starts a node's worker processes, through a fork server.

A program's first reader starts the server, so that its imports overlap the driver's. A worker must
be like one that the driver started at that moment. So the server is replaced if the driver's
variables, user, limits, umask or output have changed.

A library reads variables as it is imported. So a job with other variables, as on a server or on
Ray, gets a fork server that imports the libraries with those. If the job's module path has its own
NumPy, pandas or pyarrow, its workers import them themselves.
"""

import atexit
import contextlib
import itertools
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING
from weakref import WeakSet

from unskew.node.fork_protocol import (
    ENDED,
    NOT_STARTED,
    REPLY,
    End,
    Preload,
    Request,
    Start,
    send_request,
)
from unskew.node.resources import usable_cores
from unskew.operators.libraries import PACKAGES
from unskew.storage.umask import current_umask
from unskew.worker import role

if TYPE_CHECKING:
    from unskew.caller.environment import JobEnvironment

THREAD_POOLS = (
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# The module path comes first, so that the server finds the same unskew as the driver did.
_ENTRY_POINT = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from unskew.node.fork_server import main; main(*sys.argv[1:3])"
)
_WORKER_MODULES = ("unskew.node.worker_process", "unskew.worker.tasks")
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
_STOP_TIMEOUT_S = 5
# How many fork servers are kept for other callers' jobs once they have no workers.
_MOST_JOB_SERVERS = 2
# Unread replies could otherwise fill the socket, and each side would wait for the other.
# On macOS it holds only 8 KB, and sending descriptors to a full one fails instead of waiting.
_MOST_UNANSWERED = 64 if sys.platform == "linux" else 8


def worker_variables(callers: Mapping[str, str], workers: int) -> dict[str, str]:
    """The caller's environment, with a share of the cores for each pool and one hash seed."""
    threads = str(max(1, usable_cores() // max(1, workers)))
    # `dict(os.environ)` raises if another thread removes a variable meanwhile.
    present = {name: value for name in list(callers) if (value := callers.get(name)) is not None}
    variables = dict.fromkeys(THREAD_POOLS, threads) | present
    if not variables.get("PYTHONHASHSEED", "").isdigit():
        variables["PYTHONHASHSEED"] = "0"
    return variables


def _inherited_state() -> object:
    """What a process that was started now would inherit from this one, besides its variables."""
    streams = []
    for descriptor in 1, 2:
        with contextlib.suppress(OSError):
            streams.append(os.fstat(descriptor)[1:3])
    return (
        (os.getpid(), os.getuid(), os.geteuid(), os.getgid(), os.getegid(), os.getgroups()),
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None,
        os.getpriority(os.PRIO_PROCESS, 0),
        list(map(resource.getrlimit, _LIMITS)),
        current_umask(),
        streams,
    )


class ForkServer:
    """The node's side. It waits for the server only to learn how a process ended."""

    def __init__(
        self, variables: dict[str, str], library_variables: dict[str, str] | None = None
    ) -> None:
        self._variables, self._inherited_state = variables, _inherited_state()
        # A library reads variables as it is imported, so it serves only jobs that have these.
        self.library_variables = variables if library_variables is None else library_variables
        self.libraries: frozenset[str] = frozenset()  # that it has been told to import
        self._channel, theirs = socket.socketpair()
        for end in self._channel, theirs:
            end.setblocking(True)  # whatever the program has given to `socket.setdefaulttimeout`
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(self._channel)
            arguments = map(str, (theirs.fileno(), os.getpid(), *sys.path))
            self._popen = subprocess.Popen(
                [sys.executable, "-c", _ENTRY_POINT, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=variables,
                process_group=0,  # out of the way of Ctrl-C
            )
            on_failure.pop_all()
        self._lock = threading.Lock()  # for sending, since a caller's thread may ask to preload
        self._numbers = itertools.count()
        self._pids: dict[int, int | None] = {}  # of the processes that have not been ended
        self._unanswered: set[int] = set()
        self._exit_texts: dict[int, str] = {}
        self._is_gone = False
        self._send(Preload(modules=_WORKER_MODULES, module_path=list(map(str, sys.path))))

    @property
    def has_processes(self) -> bool:
        return bool(self._pids)

    def suits(self, variables: dict[str, str]) -> bool:
        """Whether its workers would be as ones that this process started now."""
        is_same = (variables, _inherited_state()) == (self._variables, self._inherited_state)
        return is_same and self._popen.poll() is None

    def preload(self, libraries: Iterable[str]) -> None:
        if new := tuple(name for name in libraries if name not in self.libraries):
            variables = (
                None if self.library_variables is self._variables else self.library_variables
            )
            self._send(
                Preload(modules=new, module_path=list(map(str, sys.path)), variables=variables)
            )
            self.libraries |= set(new)

    def start(self, heartbeats_path: str, slot: int, pipes: Sequence[int]) -> int:
        """Returns the process's number. If it cannot start, its pipes close."""
        while len(self._unanswered) >= _MOST_UNANSWERED:
            self._receive(waits=True)
        number = next(self._numbers)
        self._send(Start(number=number, heartbeats_path=heartbeats_path, slot=slot), pipes)
        self._pids[number] = None
        self._unanswered.add(number)
        return number

    def is_starting(self, number: int) -> bool:
        while number in self._unanswered and self._receive(waits=False):
            pass
        return number in self._unanswered

    def signal(self, number: int, signal_number: int) -> None:
        """To the process and its children."""
        while number in self._unanswered:
            self._receive(waits=True)
        if (pid := self._pids[number]) is not None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal_number)

    def discard(self, number: int) -> None:
        """Ends a process that has never had a task."""
        if not self.is_starting(number):
            self.signal(number, signal.SIGKILL)
        self._send(End(number=number, wants_status=False))
        del self._pids[number]
        self._exit_texts.pop(number, None)

    def end(self, number: int) -> str:
        """Kills the process if it still runs, and says how it ended."""
        self.signal(number, signal.SIGKILL)
        self._send(End(number=number, wants_status=number not in self._exit_texts))
        while number not in self._exit_texts and not self._is_gone:
            self._receive(waits=True)
        del self._pids[number]
        return self._exit_texts.pop(number, None) or (
            f"lost its fork server, which {_exit_text(self._popen.wait())}"
        )

    def stop(self) -> None:
        """The server ends its processes first."""
        with self._lock, self._channel:
            with contextlib.suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
            # With no worker to reap, it need not finish its imports.
            self._popen.send_signal(signal.SIGCONT if next(self._numbers) else signal.SIGKILL)
            self._channel.settimeout(_STOP_TIMEOUT_S)
            with contextlib.suppress(OSError):
                while self._channel.recv(1 << 16):
                    pass
            self._popen.kill()
            self._popen.wait()

    def _send(self, request: Request, descriptors: Sequence[int] = ()) -> None:
        with self._lock, contextlib.suppress(ConnectionError):  # its death shows in the replies
            if self._channel.fileno() >= 0:
                send_request(self._channel, request, descriptors)

    def _receive(self, waits: bool) -> bool:
        """Takes one reply, and returns whether there was any."""
        if waits:
            self._popen.send_signal(signal.SIGCONT)  # if it were stopped, the node would hang
        try:
            reply = self._channel.recv(REPLY.size, 0 if waits else socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except ConnectionError:
            reply = b""
        if not reply:
            self._is_gone = True
            self._unanswered.clear()
            return False
        kind, number, value = REPLY.unpack(reply)
        self._unanswered.discard(number)
        if number not in self._pids:
            return True
        if kind == ENDED:
            self._exit_texts[number] = _exit_text(value)
        elif kind == NOT_STARTED:
            self._exit_texts[number] = f"could not be started: {os.strerror(value)}"
        else:
            self._pids[number] = value
        return True


def _exit_text(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}{hint}"


def _finds_same_packages(environment: "JobEnvironment") -> bool:
    def origins(path: list[str]) -> list[str | None]:
        specs = (PathFinder.find_spec(name, path) for name in PACKAGES)
        return [os.path.realpath(spec.origin) if spec and spec.origin else None for spec in specs]

    theirs = [os.path.join(environment.folder, entry) for entry in environment.module_path]
    return origins(theirs) == origins(sys.path)


class Launcher:
    """Gives a node the fork server that suits this process as it is now, and the job."""

    def __init__(self, workers: int, variables: Mapping[str, str] | None = None) -> None:
        """Without `variables`, it follows this process's own."""
        self._workers, self._fixed_variables = workers, variables
        self._servers = _launchers.open(self)  # the last is the current one
        # For jobs with other variables, as on a server or on Ray. The last was used most recently.
        self._job_servers: list[ForkServer] = []

    def preload(self, libraries: Iterable[str]) -> None:
        """Any thread may call this."""
        for server in self._servers[-1:]:
            server.preload(libraries)

    def server(self, without_libraries: bool = False) -> ForkServer:
        variables = self._variables()
        current = self._servers[-1] if self._servers else None
        if not current or not current.suits(variables) or (without_libraries and current.libraries):
            self._servers.append(ForkServer(variables))
        _stop_unused(self._servers, keep=1)
        return self._servers[-1]

    def server_for(self, environment: "JobEnvironment", libraries: Sequence[str]) -> ForkServer:
        """One that has the job's libraries, as the job itself would import them, or else none."""
        variables = self._variables()
        if environment.variables == variables:
            server = self.server()
        elif libraries and _finds_same_packages(environment):
            server = self._job_server(variables, environment.variables)
        else:
            return self.server(without_libraries=True)
        server.preload(libraries)
        return server

    def close(self) -> None:
        for servers in self._job_servers, self._servers:
            while servers:
                servers.pop().stop()

    def _variables(self) -> dict[str, str]:
        return worker_variables(self._fixed_variables or os.environ, self._workers)

    def _job_server(self, variables: dict[str, str], job_variables: dict[str, str]) -> ForkServer:
        for server in self._job_servers:
            if server.library_variables == job_variables and server.suits(variables):
                self._job_servers.remove(server)
                break
        else:
            server = ForkServer(variables, job_variables)
        self._job_servers.append(server)
        _stop_unused(self._job_servers, keep=_MOST_JOB_SERVERS)
        return server


def _stop_unused(servers: list[ForkServer], keep: int) -> None:
    for old in servers[:-keep]:
        if not old.has_processes:
            servers.remove(old)
            old.stop()


class _Launchers:
    """Those of this process, and the early server, which is started before there is any."""

    def __init__(self) -> None:
        self._forget()
        self._is_early = True
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._open: WeakSet[Launcher] = WeakSet()
        self._early: list[ForkServer] = []

    def expect_job(self, *libraries: str) -> None:
        """Lets the workers' imports overlap the caller's own, once it begins to build a job."""
        with self._lock, contextlib.suppress(OSError):  # the engine will report it
            if self._is_early and not self._early and not role.is_worker:
                self._early.append(ForkServer(worker_variables(os.environ, usable_cores())))
                atexit.register(self.stop_early_server)
            for server in self._early:
                server.preload(libraries)
            for launcher in self._open:
                launcher.preload(libraries)

    def open(self, launcher: Launcher | None) -> list[ForkServer]:
        """Hands over the early server, if there is one."""
        with self._lock:
            self._open.update(filter(None, [launcher]))
            early, self._early, self._is_early = self._early, [], False
        return early

    def stop_early_server(self) -> None:
        for server in self.open(None):
            server.stop()


_launchers = _Launchers()
expect_job, stop_early_server = _launchers.expect_job, _launchers.stop_early_server
