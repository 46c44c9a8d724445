"""Modelled time. The driver's processor time moves it on, and it skips the driver's waits.

So the driver has one core for all its threads, whatever else the machine is doing.
"""

import gc
import heapq
import itertools
import threading
import time
import timeit
from collections import deque
from queue import Empty, SimpleQueue

_NAP_S = 0.005
# A thread that has used no processor for so many naps is taken to wait for the nodes.
_NAPS_OF_A_WAIT = 10


def _least_s(action):
    return min(timeit.repeat(action, timer=time.thread_time, number=1000)) / 1000


class Clock:
    def __init__(self):
        self.ray_s = 0.0  # charged for calls
        self._model_s = self._skipped_s = self._latest_s = 0.0
        self._due, self._serials = [], itertools.count()
        self._reading_s = 0.0  # what this clock takes to read, beyond what the real one does
        self._reading_s = max(0, _least_s(self.now_s) - _least_s(time.monotonic))

    def driver_s(self):
        """Its processor time so far, with Ray's."""
        return time.process_time() - self._model_s + self.ray_s

    def now_s(self):
        self._model_s += self._reading_s
        self._latest_s = max(self._latest_s, self.driver_s() + self._skipped_s)
        return self._latest_s

    def at(self, time_s, action, *arguments):
        """The action gets that time as its first argument, however late it is run."""
        heapq.heappush(self._due, (time_s, next(self._serials), action, arguments))

    def run_due(self, now_s):
        while self._due and self._due[0][0] <= now_s:
            time_s, _, action, arguments = heapq.heappop(self._due)
            action(time_s, *arguments)

    def skip(self, now_s, until_s):
        """To the next action, at the most. Returns the new time."""
        until_s = max(now_s, min(until_s, self._due[0][0]) if self._due else until_s)
        self._skipped_s += until_s - now_s
        return until_s

    def uncounted(self, action, *arguments):
        """What this thread spends on it is not the driver's."""
        started_s, outcome = time.thread_time(), action(*arguments)
        spent_s = time.thread_time() - started_s
        self._model_s += spent_s
        return outcome


class Inbox:
    """That of a phase. It shows whether the job's thread is waiting."""

    awaited, emptied = None, threading.Event()

    def __init__(self, clock):
        self._clock, self._news = clock, SimpleQueue()
        self.put, self.empty = self._news.put, self._news.empty

    def get(self):
        if not self.empty():
            return self._news.get()
        Inbox.awaited = self
        self._clock.uncounted(self.emptied.set)
        try:
            return self._news.get()
        finally:
            Inbox.awaited = None


class Arrivals:
    """Where the coordinator's thread waits for the nodes, and so where they are modelled."""

    def __init__(self, clock):
        self._clock, self._items = clock, deque()
        self.put, self.get_nowait = self._items.append, self._items.popleft
        self.qsize = self._items.__len__

    def get(self, timeout):
        clock = self._clock
        deadline_s = (now_s := clock.now_s()) + timeout
        may_skip = _is_phase_waiting()
        while True:
            now_s = clock.uncounted(self._model, now_s, deadline_s if may_skip else now_s)
            if self._items:
                return self._items.popleft()
            if now_s >= deadline_s:
                raise Empty
            may_skip, now_s = clock.uncounted(self._others_wait), clock.now_s()

    def _model(self, now_s, until_s):
        """Up to the first arrival. Collecting garbage is the driver's cost, so that has to wait."""
        gc.disable()
        self._clock.run_due(now_s)
        while not self._items and now_s < until_s:
            self._clock.run_due(now_s := self._clock.skip(now_s, until_s))
        gc.enable()
        return now_s

    def _others_wait(self):
        for _ in range(_NAPS_OF_A_WAIT):
            Inbox.emptied.clear()
            others_s = time.process_time() - time.thread_time()
            if not _is_phase_waiting():
                Inbox.emptied.wait(_NAP_S)
            if _is_phase_waiting():
                return True
            if self._items or time.process_time() - time.thread_time() > others_s + _NAP_S / 100:
                return False
        return True


def _is_phase_waiting():
    return (inbox := Inbox.awaited) is not None and inbox.empty()
