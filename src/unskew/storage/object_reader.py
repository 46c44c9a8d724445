"""An object as a seekable file, whose small reads are served from a few large requests."""

import io
import time
from bisect import bisect_right
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from unskew.errors import InputError
from unskew.storage.input_files import changed, removed
from unskew.storage.locations import Store
from unskew.storage.outages import is_outage, retried_while_busy
from unskew.storage.stores import Client

_SMALLEST_REQUEST = 256 << 10
_LARGEST_REQUEST = 8 << 20
_SMALLEST_SHARE = 64 << 10  # of memory, for each of many streams that are read in turn
_GROWTH = 8
# A task cannot be cut during a request, and on a slow link a thief would fetch it sooner.
_LONGEST_REQUEST_S = 1.0
# pyarrow reads a refusal into the buffer for the bytes, and loses its cause if that is too small.
_ROOM_FOR_A_REFUSAL = 4 << 10


class ObjectReader(io.BufferedIOBase):
    """No byte is handed on before the object has been found unchanged since it was listed."""

    def __init__(self, store: Store, name: str, size: int, modified_ns: int) -> None:
        self._client, self._name = Client(store, InputError), name
        self._size, self._modified_ns = size, modified_ns
        self._file: Any = None
        self._position = 0
        # By their starts, and the next to be dropped first.
        self._windows: dict[int, bytes] = {}
        self._ranges: list[tuple[int, int]] = []
        self._streams, self._largest, self._request = 1, _LARGEST_REQUEST, _SMALLEST_REQUEST
        self._stop, self._bytes_per_s = size, 0.0

    def stop_near(self, offset: int) -> None:
        """Little after this will be read."""
        self._stop = offset

    def expect(self, ranges: Iterable[tuple[int, int]], streams: int, memory: int) -> None:
        """All of these will be read, by so many streams in turn."""
        self._streams, self._ranges = streams, []
        self._largest = max(_SMALLEST_SHARE, min(_LARGEST_REQUEST, memory // (streams + 1)))
        for start, stop in sorted(ranges):
            if self._ranges and start - self._ranges[-1][1] < _SMALLEST_REQUEST:
                start = self._ranges.pop()[0]
            self._ranges.append((start, stop))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._size, self._position + size)
        chunks = []
        while self._position < stop:
            start, window = self._window(stop)
            chunks.append(window[self._position - start : stop - start])
            self._position += len(chunks[-1])
            if self._position < start + len(window):
                self._windows[start] = self._windows.pop(start)
            else:
                self._windows = {start: window} | self._windows
        return b"".join(chunks)

    def close(self) -> None:
        self._file, self._windows = None, {}
        super().close()

    def _window(self, needed: int) -> tuple[int, bytes]:
        at = self._position
        for start, window in self._windows.items():
            if start <= at < start + len(window):
                return start, window
        start, stop = at, max(needed, self._planned_stop())
        stop = min(stop, self._size, *(later for later in self._windows if later > at))
        if self._size <= _SMALLEST_REQUEST:
            start, stop = 0, self._size
        while len(self._windows) > self._streams:
            del self._windows[next(iter(self._windows))]
        started_s = time.monotonic()
        self._windows[start] = self._fetch(start, stop)
        self._bytes_per_s = (stop - start) / max(1e-6, time.monotonic() - started_s)
        return start, self._windows[start]

    def _planned_stop(self) -> int:
        at = self._position
        index = bisect_right(self._ranges, at, key=itemgetter(0))
        if index and at < self._ranges[index - 1][1]:
            return min(self._ranges[index - 1][1], at + self._largest)
        # Requests start small, since a header or a sample may be all that is wanted.
        goes_on = any(start + len(window) == at for start, window in self._windows.items())
        most = min(self._largest, int(self._bytes_per_s * _LONGEST_REQUEST_S))
        self._request = min(most, self._request * _GROWTH) if goes_on else 0
        self._request = max(_SMALLEST_REQUEST, self._request)
        return min(at + self._request, max(at, self._stop) + _SMALLEST_REQUEST)

    @retried_while_busy
    def _fetch(self, start: int, stop: int) -> bytes:
        first = max(0, min(start, stop - _ROOM_FOR_A_REFUSAL))
        with self._client.errors("read", self._name):
            try:
                self._file = self._file or self._client.open(self._name)
                data: bytes = self._file.read_at(stop - first, first)[start - first :]
            except OSError as error:
                # An object that is gone or has shrunk. Any other failure would only be repeated.
                if isinstance(error, FileNotFoundError) or not is_outage(error):
                    self._require_unchanged()
                raise
        self._require_unchanged()
        if len(data) != stop - start:
            raise InputError(f"cannot read {self._name!r}: the store sent only some of its bytes")
        return data

    def _require_unchanged(self) -> None:
        if (now := self._client.entry(self._name)) is None:
            raise removed(self._name)
        if (now.size, now.modified_ns) != (self._size, self._modified_ns):
            raise changed(self._name)
