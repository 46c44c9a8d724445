"""Ends a worker as Python ends a program, so that exit handlers run and files are flushed."""

import atexit
import contextlib
import gc
import io
import os
import signal
import stat
import sys
import threading
from typing import NoReturn

from unskew.caller.modules import user_files
from unskew.caller.references import held_objects

# The longest that a worker may take to end. It waits half of that for threads of the user's.
EXIT_TIMEOUT_S = 5


def open_descriptors() -> set[int]:
    """Returns the descriptors of the regular files that are open."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # the descriptor that listed the folder is closed
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                found.add(descriptor)
    return found


def flush_prints() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()


def _has_finalizers() -> bool:
    """Whether the user's modules hold an object that acts when it is deleted."""
    return any(hasattr(type(obj), "__del__") for obj in held_objects(user_files()))


class Exit:
    """It must be made before any user code runs, to tell the engine's files from the user's."""

    def __init__(self) -> None:
        self._engine_descriptors = open_descriptors()
        self._handlers_begin = threading.Event()
        self._pid = os.getpid()
        atexit.register(self._after_handlers)

    def flush_files(self) -> bool:
        """Flushes the user's open files, and returns whether there are any.

        The garbage collector might otherwise close a file before its buffer.
        """
        if descriptors := open_descriptors() - self._engine_descriptors:
            for obj in gc.get_objects():
                if type(obj) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                    with contextlib.suppress(Exception):
                        if obj.fileno() in descriptors:
                            obj.flush()
        return bool(descriptors)

    def now(self) -> NoReturn:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(EXIT_TIMEOUT_S)
        flush_prints()
        self.flush_files()  # in case a handler never returns
        atexit.register(self._handlers_begin.set)
        timer = threading.Timer(EXIT_TIMEOUT_S / 2, self._stop_waiting_for_threads)
        timer.daemon = True
        timer.start()
        sys.exit()

    def _stop_waiting_for_threads(self) -> None:
        if not self._handlers_begin.is_set():
            atexit._run_exitfuncs()

    def _after_handlers(self) -> None:
        if os.getpid() != self._pid:  # a fork of the user's
            return
        flush_prints()
        # Taking the interpreter apart is slow with pandas loaded, and seldom needed.
        if not self.flush_files() and not _has_finalizers():
            os.killpg(0, signal.SIGKILL)
