"""A worker's heartbeat and progress, in memory that it shares with its node.

After a task has cost three workers, its last attempt also notes each record there, so that the
error can name the record that kills.
"""

import mmap
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager

from unskew.errors import storage_errors
from unskew.frozen import frozen
from unskew.operators.fault_tolerance import ASYNC_MARKS, BEAT_S
from unskew.operators.locations import KeyLocation, place_of

BEAT_INTERVAL_US = round(BEAT_S * 1e6)
_SLOT_SIZE = 1 << 14
# The pulse counts the first two. Calls are timed by the second, which stops in a wait for input.
_BEATS, _CALL_BEATS, _IS_WAITING = range(3)
_ATTEMPT, _WORK, _BUSY_US, _TRACE_SIZE, _PAUSED_US, _REPORTED_BEAT = range(3, 9)
# The marks of calls follow those numbers: see `operators/guards/marks.pyx`.
_MARKS_START, _MARK_SIZE, _MARKS = 9, 5, 2 * ASYNC_MARKS
_TRACE_START = 8 * (_MARKS_START + _MARKS * _MARK_SIZE)


@frozen(kw_only=True)
class AttemptStatus:
    beats: int
    attempt: int  # the previous one, until the process has begun the new one
    work: int
    busy_s: float
    unreported_s: float
    # On a cluster, the host fills these in.
    fetched: int = 0
    fetch_s: float = 0


@frozen()
class MarkedCall:
    step: int
    first: int
    count: int
    digest: int
    age_s: float  # at the least
    is_in_threads: bool  # so its calls do not wait for each other


def map_heartbeats(path: str) -> memoryview:
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0))


class Heartbeat:
    def __init__(self, path: str, heartbeats: memoryview, slot: int) -> None:
        self.path, self.slot = path, slot
        memory = heartbeats[slot * _SLOT_SIZE : (slot + 1) * _SLOT_SIZE]
        self.numbers = memory[:_TRACE_START].cast("q")
        self._trace = memory[_TRACE_START:]
        # Only the worker knows these: its waits so far, and the time at which its clock stands.
        self._waited_s = 0.0
        self._stopped_at_s: float | None = None

    def add_pause(self, seconds: float) -> None:
        self.numbers[_PAUSED_US] += int(seconds * 1e6)

    def clock_s(self) -> float:
        """A clock that stands still while the process is paused, or waits for its input."""
        return self._stopped_at_s or self._unpaused_s() - self._waited_s

    def _unpaused_s(self) -> float:
        return time.monotonic() - self.numbers[_PAUSED_US] / 1e6

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._stopped_at_s = stopped_at_s = self.clock_s()
        self.numbers[_IS_WAITING] = 1
        try:
            yield
        finally:
            self.numbers[_IS_WAITING] = 0
            self._waited_s = self._unpaused_s() - stopped_at_s
            self._stopped_at_s = None

    def begin(self, attempt: int) -> None:
        self.set_work(0, 0)
        self.numbers[_TRACE_SIZE] = self.numbers[_IS_WAITING] = 0
        self.numbers[_MARKS_START:] = memoryview(bytes(8 * _MARKS * _MARK_SIZE)).cast("q")
        self.numbers[_ATTEMPT] = attempt

    def marks(self) -> Iterator[tuple[memoryview, memoryview]]:
        """The memory of each, with that of the count of beats."""
        for start in range(_MARKS_START, len(self.numbers), _MARK_SIZE):
            yield self.numbers[start : start + _MARK_SIZE], self.numbers[_CALL_BEATS:]

    def calls(self) -> list[MarkedCall]:
        """Those in progress. One whose mark is just being written is left out."""
        beats, calls = self.numbers[_CALL_BEATS], []
        for index, (mark, _) in enumerate(self.marks()):
            step, first, count, began, digest = numbers = mark.tolist()
            if count and mark.tolist() == numbers:
                age_s = (beats - began - 1) * BEAT_S
                calls.append(MarkedCall(step, first, count, digest, age_s, 0 < index < ASYNC_MARKS))
        return calls

    def set_work(self, work: float, busy_s: float) -> None:
        self.numbers[_WORK] = int(work)
        self.numbers[_BUSY_US] = int(busy_s * 1e6)
        self.numbers[_REPORTED_BEAT] = self.numbers[_BEATS]

    def read(self) -> AttemptStatus:
        beats, _, _, attempt, work, busy_us = self.numbers[: _BUSY_US + 1]
        # A report needs the GIL and a beat does not. One beat between two reports is usual.
        missed = max(0, beats - self.numbers[_REPORTED_BEAT] - 1)
        return AttemptStatus(
            beats=beats,
            attempt=attempt,
            work=work,
            busy_s=busy_us / 1e6,
            unreported_s=missed * BEAT_INTERVAL_US / 1e6,
        )

    def leave_trace(self, location: object) -> None:
        """Notes the current record or key, for the node to read if this process dies."""
        # The node must not load a key, which may be of the user's own class.
        is_key = isinstance(location, KeyLocation)
        pickled = pickle.dumps(place_of(lambda: location) if is_key else location)
        self.numbers[_TRACE_SIZE] = 0
        if len(pickled) <= len(self._trace):
            self._trace[: len(pickled)] = pickled
            self.numbers[_TRACE_SIZE] = len(pickled)

    def last_trace(self) -> object:
        size = self.numbers[_TRACE_SIZE]
        return pickle.loads(self._trace[:size]) if size else None


class Heartbeats:
    """One for each process. They share files, since each mapping holds a descriptor."""

    def __init__(self, folder: str, per_file: int) -> None:
        self._folder, self._per_file = folder, per_file
        self._files = 0
        self._free: list[Heartbeat] = []
        # Those of spare processes are made now too, so a disk that fills later fails only its job.
        self._add_file()

    def take(self) -> Heartbeat:
        if not self._free:
            self._add_file()
        return self._free.pop()

    def give_back(self, heartbeat: Heartbeat) -> None:
        self._free.append(heartbeat)

    def close(self) -> None:
        self._free.clear()

    def _add_file(self) -> None:
        path = f"{self._folder}/heartbeats-{self._files}"
        self._files += 1
        # Written out in full: a page of a sparse file could not be stored on a full disk.
        with storage_errors(path), open(path, "wb") as file:
            file.write(bytes(self._per_file * _SLOT_SIZE))
        mapped = map_heartbeats(path)
        self._free += [Heartbeat(path, mapped, slot) for slot in range(self._per_file)]
