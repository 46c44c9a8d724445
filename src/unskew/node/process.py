"""One worker process, as its node sees it."""

import contextlib
import os
import signal
import subprocess
import sys
import time

from unskew.node.heartbeat import Heartbeat
from unskew.node.protocol import Assignment, FromWorker, MessageBuffer

# The module path comes first, so that the worker finds the same unskew as the driver did.
_ENTRY_POINT = (
    "import sys; sys.path[:] = sys.argv[6:]; "
    "from unskew.node.worker_process import main; main(*sys.argv[1:6])"
)


class Process:
    def __init__(self, heartbeat: Heartbeat, variables: dict[str, str]) -> None:
        self.heartbeat = heartbeat
        heartbeat.begin(0)
        child_orders, self.orders = os.pipe()
        self.replies, child_replies = os.pipe()
        numbers = map(str, (heartbeat.slot, os.getpid(), child_orders, child_replies))
        try:
            self._popen = subprocess.Popen(
                [sys.executable, "-c", _ENTRY_POINT, heartbeat.path, *numbers, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=(child_orders, child_replies),
                env=variables,
                # A separate group keeps Ctrl-C from it, and lets one signal reach its children too.
                process_group=0,
            )
        except BaseException:
            os.close(self.orders)
            os.close(self.replies)
            raise
        finally:
            os.close(child_orders)
            os.close(child_replies)
        os.set_blocking(self.orders, False)
        self.unsent = bytearray()
        self.received: MessageBuffer[FromWorker] = MessageBuffer()
        self.jobs: set[int] = set()  # whose specs it has
        self.caller: str | None = None  # the only one whose jobs it runs, once it has run any
        self.sources = b""  # the user's modules as last sent, which need not be sent again
        self.changed_by: int | None = None  # the job that has changed its global state
        self.owner: int | None = None  # the job whose classes it must close
        self.worker: int | None = None  # the slot that it fills
        self.assignment: Assignment | None = None
        self._paused_s: float | None = None

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)
        self._paused_s = time.monotonic()

    def resume(self) -> None:
        if self._paused_s is not None:
            self.heartbeat.add_pause(time.monotonic() - self._paused_s)
            self._paused_s = None
            self._signal(signal.SIGCONT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def reap(self) -> str:
        """Waits for it to end, and says how it did."""
        os.close(self.orders)
        os.close(self.replies)
        status = self._popen.wait()
        if status >= 0:
            return f"exited with status {status}"
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        names = {number.value: number.name for number in signal.Signals}
        return f"was killed by {names.get(-status, f'signal {-status}')}{hint}"

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, number)
