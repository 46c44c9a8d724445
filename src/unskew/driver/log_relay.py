"""Carries a job's log records and warnings to its caller, in order and in a thread of its own.

The coordinator must not wait for a slow handler, so the notes queue up in a scratch file.
"""

import contextlib
import os
import pickle
import tempfile
import threading
from collections.abc import Callable
from typing import IO

from unskew.caller.logs import Note

_LENGTH_SIZE = 8


class LogRelay:
    def __init__(self, scratch: str, deliver: Callable[[Note], object]) -> None:
        self._scratch, self._deliver = scratch, deliver
        self._file: IO[bytes] | None = None  # from the first note on
        self._thread: threading.Thread | None = None
        self._changed = threading.Condition()
        self._written = self._read = 0
        self._is_closed = False

    def put(self, note: Note) -> None:
        """A full disk fails the job in its tasks. It must not end the coordinator here."""
        pickled = pickle.dumps(note)
        framed = len(pickled).to_bytes(_LENGTH_SIZE, "little") + pickled
        with self._changed, contextlib.suppress(OSError):
            if self._is_closed:
                return
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
                self._start()
            if os.pwrite(self._file.fileno(), framed, self._written) == len(framed):
                self._written += len(framed)
                self._changed.notify()

    def close(self) -> None:
        """Returns once every note has been delivered."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        if self._thread is not None:
            self._thread.join()
        if self._file is not None:
            with self._file:
                self._serve()

    def _start(self) -> None:
        with contextlib.suppress(RuntimeError):  # Python is exiting, so `close` delivers them
            thread = threading.Thread(target=self._serve, name="unskew logs", daemon=True)
            thread.start()
            self._thread = thread

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed or self._read < self._written)
                if self._read == self._written:
                    return
            note = pickle.loads(self._take(int.from_bytes(self._take(_LENGTH_SIZE), "little")))
            with contextlib.suppress(Exception):  # a filter that raises, or a client that has gone
                self._deliver(note)

    def _take(self, size: int) -> bytes:
        assert self._file is not None
        self._read += size
        return os.pread(self._file.fileno(), size, self._read - size)
