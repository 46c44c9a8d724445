"""A simulated job: what its thread does in the real engine, and what is measured of it."""

import random
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from unskew.operators.context import MERGE_PERCENT, TABLE_PERCENT
from unskew.scheduling.events import Task
from unskew.simulation.model import JobSpec, Model

_SLOW_START = 0.05


class Span(NamedTuple):
    """Some bytes of a job's input, or of its shuffle."""

    is_reduce: bool
    low: int
    high: int
    homes: tuple[int, ...] = ()
    fetched: float = 0  # the share of the maps' output for it that is at its home

    @property
    def size(self) -> int:
        return self.high - self.low


class SimulatedJob:
    def __init__(self, id: int, spec: JobSpec, model: Model, task_ids: Iterator[int]) -> None:
        self.id, self.spec, self._model, self._task_ids = id, spec, model, task_ids
        self.spans: dict[int, Span] = {}  # of the tasks that have not committed
        self.mapped = 0
        self.has_reduces = False
        self.ended_s: float | None = None
        self.has_failed = False
        # Once the maps are done: the time that a reduce task has no worker, on average.
        self.reduce_wait_s = 0.0
        self._waiting, self._counted_s = 0, 0.0
        self.byte_s = (
            model.map_work_s(spec) / spec.input,
            model.reduce_work_s(spec) / max(1, spec.shuffle),
        )

    @property
    def mapped_share(self) -> float:
        return self.mapped / self.spec.input

    @property
    def is_ready_to_reduce(self) -> bool:
        enough = _SLOW_START if self._model.as_hadoop else 1
        return not self.has_reduces and self.spec.shuffle > 0 and self.mapped_share >= enough

    def maps(self, chance: random.Random) -> tuple[Task, ...]:
        nodes, replicas = range(self._model.nodes), min(self._model.replicas, self._model.nodes)
        return tuple(
            self._task(Span(False, low, high, tuple(chance.sample(nodes, replicas))))
            for low, high in _divided(self.spec.input, self._model.maps_of(self.spec))
        )

    def reduces(self) -> tuple[Task, ...]:
        """Their sizes follow from the maps so far, since all of a job's maps shrink data alike."""
        self.has_reduces = True
        bounds = _divided(self.spec.shuffle, self._model.reduces_of(self.spec))
        return tuple(self._task(Span(True, low, high)) for low, high in bounds)

    def count_waiting(self, change: int, now_s: float) -> None:
        """Called whenever a reduce task loses or gets a worker, and before a map's commit."""
        if self.mapped == self.spec.input and self._waiting:
            waited_s = self._waiting * (now_s - self._counted_s)
            self.reduce_wait_s += waited_s / self._model.reduces_of(self.spec)
        self._waiting, self._counted_s = self._waiting + change, now_s

    def _task(self, span: Span) -> Task:
        as_hadoop = self._model.as_hadoop
        task = Task(
            next(self._task_ids),
            self.id,
            span.size,
            may_cut=True,
            may_steal=not as_hadoop,
            may_back_up=True,
            is_reduce=span.is_reduce,
            memory=MERGE_PERCENT if span.is_reduce else TABLE_PERCENT,
            homes=span.homes,
            to_fetch=span.size if span.is_reduce and as_hadoop else 0,
        )
        self.spans[task.id] = span
        return task


def _divided(size: int, parts: int) -> Iterator[tuple[int, int]]:
    return pairwise(size * part // parts for part in range(parts + 1))
