"""Simulated time."""

import heapq
import itertools
from collections.abc import Callable
from typing import TypeVarTuple

Arguments = TypeVarTuple("Arguments")


class Clock:
    def __init__(self) -> None:
        self.now_s = 0.0
        self._due: list[tuple[float, int, Callable[..., None], tuple[object, ...]]] = []
        self._serials = itertools.count()

    def at(
        self, time_s: float, action: Callable[[*Arguments], None], *arguments: *Arguments
    ) -> None:
        """Actions that are due together run in the order in which they were set."""
        heapq.heappush(self._due, (time_s, next(self._serials), action, arguments))

    def run(self) -> None:
        while self._due:
            self.now_s, _, action, arguments = heapq.heappop(self._due)
            action(*arguments)
