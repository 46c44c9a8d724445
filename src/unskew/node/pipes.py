"""A node's pipes to its processes. No read or write here waits for a process."""

import contextlib
import os
import selectors
from collections.abc import Iterator

from unskew.node.process import Process
from unskew.node.protocol import ToWorker, frame


class Pipes:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._open: set[Process] = set()
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        self._selector.register(self._woken, selectors.EVENT_READ)

    def add(self, process: Process) -> None:
        self._open.add(process)
        self._selector.register(process.replies, selectors.EVENT_READ, process)

    def remove(self, process: Process) -> None:
        self._open.discard(process)
        for pipe in process.replies, process.orders:
            with contextlib.suppress(KeyError):
                self._selector.unregister(pipe)

    def send(self, process: Process, message: ToWorker) -> None:
        process.unsent += frame(message)
        self._flush(process)

    def receive(self, timeout_s: float | None) -> Iterator[tuple[Process, bytes]]:
        """What each has sent, which is empty if it has ended. The caller may remove any of them."""
        for key, _ in self._selector.select(timeout_s):
            process = key.data
            if process is None:
                os.read(self._woken, 1 << 16)
            elif process not in self._open:
                continue
            elif key.fd == process.orders:
                self._flush(process)
            else:
                yield process, os.read(process.replies, 1 << 16)

    def wake(self) -> None:
        """Ends the wait of `receive`, from any thread."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, b".")

    def close(self) -> None:
        self._selector.close()
        os.close(self._woken)
        os.close(self._waker)

    def _flush(self, process: Process) -> None:
        try:
            del process.unsent[: os.write(process.orders, process.unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            process.unsent.clear()  # its death shows on the pipe of its replies
        watched = process.orders in self._selector.get_map()
        if process.unsent and not watched:
            self._selector.register(process.orders, selectors.EVENT_WRITE, process)
        elif watched and not process.unsent:
            self._selector.unregister(process.orders)
