"""Reads a task's standard error, which carries its counters, its status and its log."""

import re
import sys
import time
from collections import deque

from unskew.operators.counters import increment
from unskew.reporting.terminal import printable

_COUNTER = re.compile(rb"([^,]*,[^,]*),([+-]?[0-9]{1,19})")
_KEPT_LINES = 40
_LONGEST_LINE = 1 << 16
_STATUS_INTERVAL_S = 10


class Reporter:
    def __init__(self, task: str, prefix: bytes, is_quiet: bool) -> None:
        self._task, self._prefix, self._is_quiet = task, prefix, is_quiet
        # Keep the real stream, since an MRJob in this process redirects sys.stderr to this
        # reporter.
        self._log = sys.stderr
        self._held = b""
        self._last_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._status = self._shown_status = ""
        self._status_due_s = 0.0

    def write(self, chunk: bytes) -> None:
        *lines, self._held = (self._held + chunk).replace(b"\r", b"\n").split(b"\n")
        for line in lines:
            self._handle_line(line)
        if len(self._held) > _LONGEST_LINE:
            self.end_line()

    def end_line(self) -> None:
        line, self._held = self._held, b""
        self._handle_line(line)

    def close(self) -> None:
        self.end_line()
        self._show_status()

    def _set_status(self, status: str) -> None:
        self._status = status.strip()
        if time.monotonic() >= self._status_due_s:
            self._status_due_s = time.monotonic() + _STATUS_INTERVAL_S
            self._show_status()

    def error_details(self) -> str:
        """The task's status and last lines of log, to append to an error message."""
        self.end_line()
        status = f"; its status was {self._status[:200]!r}" if self._status else ""
        lines = "\n".join(line[:500] for line in self._last_lines)
        return status + (f"; its standard error ended with:\n\n{lines}" if lines else "")

    def _handle_line(self, line: bytes) -> None:
        if line.startswith(self._prefix):
            kind, _, rest = line[len(self._prefix) :].partition(b":")
            counter = _COUNTER.fullmatch(rest.strip()) if kind == b"counter" else None
            if counter and -(1 << 63) <= int(counter[2]) < 1 << 63:
                increment(_text(counter[1]), int(counter[2]))
            elif kind == b"status":
                self._set_status(_text(rest))
            else:
                self._show(f"unskew: warning: cannot parse the reporter line {_text(line)[:200]!r}")
        elif line:
            self._last_lines.append(text := _text(line))
            self._show(text)

    def _show_status(self) -> None:
        if self._status != self._shown_status:
            self._shown_status = self._status
            self._show(f"{self._task}: {self._status}")

    def _show(self, text: str) -> None:
        if not self._is_quiet:
            self._log.write(printable(text, keep="\t") + "\n")


def _text(line: bytes) -> str:
    return line.decode("utf-8", "backslashreplace")
