"""A worker's heartbeat and progress, in memory that it shares with its node."""

import mmap
import pickle
from typing import NamedTuple

from unskew.errors import storage_errors

_SLOT_SIZE = 1 << 14
_BEATS, _ATTEMPT, _WORK, _BUSY_US, _TRACE_SIZE = range(5)
_TRACE_START = 64


class Reading(NamedTuple):
    beats: int
    attempt: int
    work: int
    busy_s: float


def create_gauges(path: str, workers: int) -> None:
    # Written out in full: a page of a sparse file could not be stored on a full disk.
    with storage_errors(path), open(path, "wb") as file:
        file.write(bytes(workers * _SLOT_SIZE))


def map_gauges(path: str) -> memoryview:
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0))


class Gauge:
    def __init__(self, gauges: memoryview, worker: int) -> None:
        slot = gauges[worker * _SLOT_SIZE : (worker + 1) * _SLOT_SIZE]
        self.numbers = slot[:_TRACE_START].cast("q")
        self._trace = slot[_TRACE_START:]

    def begin(self, attempt: int) -> None:
        self.numbers[_WORK] = self.numbers[_BUSY_US] = self.numbers[_TRACE_SIZE] = 0
        self.numbers[_ATTEMPT] = attempt

    def set_work(self, work: float, busy_s: float) -> None:
        self.numbers[_WORK] = int(work)
        self.numbers[_BUSY_US] = int(busy_s * 1e6)

    def read(self) -> Reading:
        numbers = self.numbers
        return Reading(numbers[_BEATS], numbers[_ATTEMPT], numbers[_WORK], numbers[_BUSY_US] / 1e6)

    def leave_trace(self, place: object) -> None:
        pickled = pickle.dumps(place)
        self.numbers[_TRACE_SIZE] = 0
        if len(pickled) <= len(self._trace):
            self._trace[: len(pickled)] = pickled
            self.numbers[_TRACE_SIZE] = len(pickled)

    def last_trace(self) -> object:
        size = self.numbers[_TRACE_SIZE]
        return pickle.loads(self._trace[:size]) if size else None
