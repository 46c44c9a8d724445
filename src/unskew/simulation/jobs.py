"""A simulated job: what its thread does in the real engine, and what is measured of it."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple

from unskew.operators.context import BUFFER_PERCENT, MERGE_PERCENT
from unskew.planning.homes import assign_homes, span_shares
from unskew.scheduling.events import Task
from unskew.simulation.model import JobProfile, Model

# Hadoop starts a job's reduce tasks once this share of its input is mapped.
_SLOW_START = 0.05


class SimulatedSpan(NamedTuple):
    """Some bytes of a job's input, or of its shuffle."""

    is_reduce: bool
    low: int
    high: int
    homes: tuple[int, ...] = ()
    fetched: float = 0  # the share of the maps' output for it that has been fetched
    fetched_on: int | None = None

    @property
    def size(self) -> int:
        return self.high - self.low

    def fetched_by(self, node: int) -> float:
        return self.fetched if node == self.fetched_on else 0


class SimulatedJob:
    def __init__(self, id: int, profile: JobProfile, model: Model, task_ids: Iterator[int]) -> None:
        self.id, self.profile, self._model, self._task_ids = id, profile, model, task_ids
        self.spans: dict[int, SimulatedSpan] = {}  # of the tasks that have not committed
        self.mapped = 0
        self.withdrawn: list[SimulatedSpan] = []  # until their input has been made again
        self.replayed: list[SimulatedSpan] = []  # the committed maps whose output was lost
        self._outputs: dict[int, list[SimulatedSpan]] = {}  # the committed maps, by node
        self._mapped_on: Counter[int] = Counter()
        self.has_reduces = False
        self.ended_s: float | None = None
        self.has_failed = False
        # Once the maps are done: the time that a reduce task has no worker, on average.
        self.reduce_wait_s = 0.0
        self._waiting, self._counted_s = 0, 0.0
        self.byte_s = (
            model.map_work_s(profile) / profile.input,
            model.reduce_work_s(profile) / max(1, profile.shuffle),
        )

    @property
    def mapped_share(self) -> float:
        return self.mapped / self.profile.input

    @property
    def is_ready_to_reduce(self) -> bool:
        enough = _SLOW_START if self._model.as_hadoop else 1
        return not self.has_reduces and self.profile.shuffle > 0 and self.mapped_share >= enough

    def maps(self, rng: random.Random) -> tuple[Task, ...]:
        nodes, replicas = range(self._model.nodes), min(self._model.replicas, self._model.nodes)
        return tuple(
            self._task(
                SimulatedSpan(
                    is_reduce=False, low=low, high=high, homes=tuple(rng.sample(nodes, replicas))
                )
            )
            for low, high in _divided(self.profile.input, self._model.maps_of(self.profile))
        )

    def commit_map(self, span: SimulatedSpan, node: int) -> None:
        self.mapped += span.size
        self._mapped_on[node] += span.size
        self._outputs.setdefault(node, []).append(span)

    def remote_share(self, node: int) -> float:
        if self._model.assigns_homes and self.mapped:
            return 1 - self._mapped_on[node] / self.mapped
        return 1 - 1 / self._model.nodes

    def replays(self, lost_node: int) -> tuple[Task, ...]:
        if not self.profile.shuffle:  # the maps' output is the job's, which is in shared storage
            return ()
        spans = self._outputs.pop(lost_node, [])
        self.mapped -= self._mapped_on.pop(lost_node, 0)
        self.replayed += spans
        return tuple(map(self._task, spans))

    def is_blocked(self, span: SimulatedSpan, node: int) -> bool:
        """Hadoop's reduce tasks wait for their input instead."""
        needs_maps = span.is_reduce and not self._model.as_hadoop and span.fetched_by(node) < 1
        return needs_maps and self.mapped < self.profile.input

    def unblocked(self) -> tuple[Task, ...]:
        if self.mapped < self.profile.input:
            return ()
        spans, self.withdrawn = self.withdrawn, []
        return tuple(map(self._task, spans))

    def reduces(self, nodes: Mapping[int, range]) -> tuple[Task, ...]:
        """Their sizes follow from the maps so far, since all of a job's maps shrink data alike."""
        self.has_reduces = True
        if self._model.assigns_homes:
            return tuple(map(self._task, self._spans_with_homes(nodes)))
        bounds = _divided(self.profile.shuffle, self._model.reduces_of(self.profile))
        return tuple(
            self._task(SimulatedSpan(is_reduce=True, low=low, high=high)) for low, high in bounds
        )

    def count_waiting(self, change: int, now_s: float) -> None:
        """Called whenever a reduce task loses or gets a worker, and before a map's commit."""
        if self.mapped == self.profile.input and self._waiting:
            waited_s = self._waiting * (now_s - self._counted_s)
            self.reduce_wait_s += waited_s / self._model.reduces_of(self.profile)
        self._waiting, self._counted_s = self._waiting + change, now_s

    def _spans_with_homes(self, nodes: Mapping[int, range]) -> list[SimulatedSpan]:
        model, size = self._model, self.profile.shuffle
        workers = {node: len(slots) for node, slots in nodes.items()}
        links = {
            node: model.link_rate_of(node) if model.assigns_by_links else model.link_rate
            for node in nodes
        }
        made = {node: mapped / self.mapped for node, mapped in self._mapped_on.items()}

        def held(size: int) -> dict[int, float]:
            return {node: size * share for node, share in made.items()}

        shares = span_shares(held(size), size, workers, links, model.reduce_rate)
        ends = accumulate(shares[node] for node, slots in nodes.items() for _ in slots)
        bounds = list(pairwise(sorted({0, size, *(round(size * end) for end in ends)})))
        sizes = [high - low for low, high in bounds]
        homes = assign_homes(list(map(held, sizes)), sizes, workers, links, model.reduce_rate)
        return [
            SimulatedSpan(is_reduce=True, low=low, high=high, homes=(home,))
            for (low, high), home in zip(bounds, homes, strict=True)
        ]

    def _task(self, span: SimulatedSpan) -> Task:
        as_hadoop = self._model.as_hadoop
        task = Task(
            id=next(self._task_ids),
            job=self.id,
            cost=span.size,
            may_cut=True,
            may_steal=not as_hadoop,
            may_back_up=True,
            is_reduce=span.is_reduce,
            memory=MERGE_PERCENT if span.is_reduce else BUFFER_PERCENT,
            homes=span.homes,
            to_fetch=span.size if span.is_reduce and as_hadoop else 0,
            size=span.size if self._model.assigns_homes else 0,
        )
        self.spans[task.id] = span
        return task


def _divided(size: int, parts: int) -> Iterator[tuple[int, int]]:
    return pairwise(size * part // parts for part in range(parts + 1))
