"""The fork server: a process that imports what workers need once, and then forks them.

A fork takes a few milliseconds, where importing Arrow and pandas takes half a second. The server
never runs a task or the user's code, so each worker begins as a new interpreter would.

It ends when the driver does. Where a fork is not safe, it starts a new interpreter for each worker.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import warnings
from importlib import import_module

from unskew.node.fork_protocol import (
    ENDED,
    NOT_STARTED,
    REPLY,
    STARTED,
    End,
    Preload,
    Start,
    receive_request,
)

_WORKER_MODULE = "unskew.node.worker_process"
_ENTRY_POINT = (
    f"import sys; sys.path[:] = sys.argv[6:]; from {_WORKER_MODULE} import main; "
    "main(*sys.argv[1:6])"
)
_WATCH_INTERVAL_MS = 100


def _can_fork() -> bool:
    """The system's libraries on macOS do not survive a fork, and nor may a thread's locks.

    A thread is one that, say, a `sitecustomize` has started. Those of NumPy's OpenBLAS and Arrow's
    jemalloc do no harm, since both libraries prepare for a fork.
    """
    return sys.platform == "linux" and threading.active_count() == 1


class _Server:
    def __init__(self, channel: socket.socket, parent: int) -> None:
        self._channel, self._parent = channel, parent
        self._children: dict[int, int | subprocess.Popen[bytes]] = {}  # by number

    def serve(self) -> list[str] | None:
        """Returns in each forked worker, with its arguments, and at last in the server itself."""
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        with contextlib.suppress(EOFError, ConnectionError):
            # A fork of the parent may keep the socket open after the parent has died.
            while os.getppid() == self._parent:
                if not poller.poll(_WATCH_INTERVAL_MS):
                    continue
                request, pipes = receive_request(self._channel)
                if isinstance(request, Preload):
                    _preload(request)
                elif isinstance(request, End):
                    status = self._end(request.number)
                    if request.wants_status:
                        self._reply(ENDED, request.number, status)
                elif arguments := self._start(request, pipes):
                    return arguments
        for number in list(self._children):
            self._end(number)
        return None

    def _start(self, start: Start, pipes: list[int]) -> list[str] | None:
        arguments = [start.heartbeats_path, *map(str, (start.slot, os.getpid(), *pipes))]
        try:
            child = _fork() if _can_fork() else _spawn(arguments, pipes)
        except OSError as error:
            self._reply(NOT_STARTED, start.number, error.errno or 0)
        else:
            if child == 0:
                self._channel.close()
                return arguments
            self._children[start.number] = child
            self._reply(STARTED, start.number, child if isinstance(child, int) else child.pid)
        for pipe in pipes:
            os.close(pipe)
        return None

    def _end(self, number: int) -> int:
        if (child := self._children.pop(number, None)) is None:
            return 0
        # Until it is waited for, no other process can have its id.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child if isinstance(child, int) else child.pid, signal.SIGKILL)
        if isinstance(child, int):
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return child.wait()

    def _reply(self, kind: int, number: int, value: int) -> None:
        self._channel.sendall(REPLY.pack(kind, number, value))


def _preload(preload: Preload) -> None:
    sys.path[:] = preload.module_path
    if preload.variables is not None:
        os.environ.clear()
        os.environ.update(preload.variables)
    for module in preload.modules if _can_fork() else ():
        with contextlib.suppress(Exception):  # the task that needs it will report the error
            import_module(module)


def _fork() -> int:
    """A group of its own keeps Ctrl-C from a worker, and lets a signal reach its children too."""
    gc.freeze()  # or a worker's collector would write to, and so copy, every shared page
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about threads
        pid = os.fork()
    # Both do this, since either may run first.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.setpgid(pid, 0)
    return pid


def _spawn(arguments: list[str], pipes: list[int]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-c", _ENTRY_POINT, *arguments, *map(str, sys.path)]
    return subprocess.Popen(command, pass_fds=pipes, process_group=0)


def main(descriptor: str, parent: str) -> None:
    gc.disable()  # imports make little garbage
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, statuses are lost
    arguments = _Server(socket.socket(fileno=int(descriptor)), int(parent)).serve()
    if arguments is None:
        os._exit(0)  # taking the interpreter apart would only keep the node waiting
    gc.enable()
    import_module(_WORKER_MODULE).main(*arguments)
