"""Decides which of a node's runs are merged into one, as the map tasks commit them.

A span has a slice of every run, so slices grow with the square of the cluster. Merging, as in
Riffle, leaves each node a few large runs, and the driver only their summaries.

Each merge takes up to `_MOST_SOURCES` runs of one node, which are removed once it has committed.
Merges shrink towards the end of the maps, since the reducers wait for the last ones. A merged run's
blocks are small enough that a reducer can hold one of every run. If a merged run is lost, its maps
are replayed, and then so is the merge.
"""

import itertools
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import is_, itemgetter
from typing import cast

from unskew.driver.channel import Submission
from unskew.driver.files import ScratchFiles
from unskew.driver.phases import Finished
from unskew.operators.context import BUFFER_PERCENT, MERGE_PERCENT
from unskew.shuffle.spans import block_size_for
from unskew.worker.run_merging import MergeRuns, TaskSpills
from unskew.worker.scratch_files import spills_of
from unskew.worker.shuffle_writer import MOST_RESOLUTION, ROWS_PER_SPAN, ToRuns
from unskew.worker.spills import Spill, StoredSpill
from unskew.worker.tasks import Pipeline

_MOST_SOURCES = 256
# The reducers wait for a node's last merge, so that one should have no more than this.
_LAST_SIZE = 1 << 30
# A merge holds its runs' indexes, which take about a tenth of its memory at these two limits.
_MEMORIES_PER_MERGE, _BLOCKS_PER_MERGE = 8, 1 << 18
# The rows of all summaries together are no more than the driver can tile in a second.
_MOST_ROWS = 256_000
_LEAST_ROWS = 4
# The merges that a node needs besides its full ones, since they shrink towards the end.
_LAST_MERGES = 12


@dataclass
class _Unmerged:
    """The stored spills that one node has of one side of the shuffle."""

    sink: ToRuns
    spills: dict[TaskSpills, Sequence[StoredSpill]] = field(default_factory=dict)
    count: int = 0
    size: int = 0
    size_so_far: int = 0  # with those that have been merged

    def add(self, name: TaskSpills, spills: Sequence[StoredSpill]) -> None:
        self.spills[name] = spills
        self.count += len(spills)
        self.size += sum(spill.size for spill in spills)


class _Numbering:
    """Gives each spill of the maps its origin, and each merged run those of its sources."""

    def __init__(self, maps: Sequence[Finished], first_origin: int) -> None:
        self._maps, self._origins, self._merges = maps, dict[tuple[int, ...], int](), 0
        self.spills: list[tuple[int, Spill]] = []  # with their first origins
        self.unmerged = 0
        for task in maps:
            spills = spills_of(task.result)
            if _stored_spills(task):
                self._origins[task.rank] = first_origin
                self.unmerged += len(spills)
            else:
                for origin, spill in enumerate(cast(Sequence[Spill], spills), first_origin):
                    self.spills.append((origin, spill.numbered(origin)))
            first_origin += len(spills)

    def is_of(self, maps: Sequence[Finished]) -> bool:
        return len(maps) == len(self._maps) and all(map(is_, maps, self._maps))

    def add_merged(self, merged: Sequence[tuple[MergeRuns, Spill]]) -> None:
        """Takes all the merges so far, and adds those that are new."""
        for merge, spill in merged[self._merges :]:
            held = array("I")
            for rank, first, count in merge.names:
                held.extend(range(start := self._origins[rank] + first, start + count))
            self.spills.append((held[0], spill.merged_from(held)))
            self.unmerged -= len(held)
        self._merges = len(merged)


class MergePlanner:
    """The `SideTasks` of one map phase."""

    name = "merge runs"

    def __init__(
        self,
        files: ScratchFiles,
        memory: int,
        on_merge: Callable[[Finished, float], None] | None,
        first_origin: int = 0,
    ) -> None:
        self._files, self._memory, self._on_merge = files, memory, on_merge
        self._largest = max(_LAST_SIZE, _MEMORIES_PER_MERGE * memory)
        self._unmerged: dict[tuple[int, int], _Unmerged] = {}  # by node and side
        self._workers = files.cluster_view().workers
        self._numbers = itertools.count()
        self._share, self._runs, self._size = 0.0, 0, 0  # of the maps that have committed
        self._merged: list[tuple[MergeRuns, Spill]] = []
        self._first_origin = first_origin
        self._numbering: _Numbering | None = None

    def after(self, task: Finished, share: float) -> Iterator[Submission]:
        spills, self._share = _stored_spills(task), share
        if not spills:
            return
        sink = cast(ToRuns, cast(Pipeline, task.commit.ran).sink)
        node = self._files.holder_of(spills[0].path)
        if (unmerged := self._unmerged.get((node, sink.side))) is None:
            unmerged = self._unmerged[node, sink.side] = _Unmerged(sink)
        size = sum(spill.size for spill in spills)
        self._runs, self._size = self._runs + len(spills), self._size + size
        unmerged.size_so_far += size
        # One worker merges about twice as fast as one maps, and should end before the node's maps.
        workers = self._workers.get(node, 1)
        unstarted = unmerged.size_so_far * (1 - share) / max(share, 1e-9) - (workers - 1) * size
        enough = min(self._largest, max(_LAST_SIZE, unstarted / max(2, workers / 2)))
        for first in range(0, len(spills), _MOST_SOURCES):
            added = spills[first : first + _MOST_SOURCES]
            if unmerged.count + len(added) > _MOST_SOURCES:
                yield self._merge(unmerged)
            unmerged.add(TaskSpills(task.rank, first, len(added)), added)
            if unmerged.size >= enough or unmerged.count == _MOST_SOURCES:
                yield self._merge(unmerged)

    def last(self) -> Iterator[Submission]:
        for unmerged in self._unmerged.values():
            if unmerged.spills:
                yield self._merge(unmerged)

    def prepare(self, finished: Sequence[Finished]) -> None:
        maps = [task for task in finished if task.result is not None]
        self._numbering = _Numbering(maps, self._first_origin)
        self._numbering.add_merged(self._merged)

    def note(self, task: Finished, is_new: bool) -> None:
        merge = cast(MergeRuns, task.commit.ran)
        self._merged.append((merge, cast(Spill, task.result)))
        if is_new:
            self._files.discard([source.path for source in merge.sources])
            if self._on_merge is not None:
                self._on_merge(task, self._share)

    def numbered(self, maps: Sequence[Finished]) -> list[Spill]:
        """All the runs that are left, by their first origins. `maps` are in the input's order."""
        numbering = self._numbering
        # The stitches of divided keys may have come between the maps since.
        if numbering is None or not numbering.is_of(maps):
            numbering = _Numbering(maps, self._first_origin)
        numbering.add_merged(self._merged)
        assert not numbering.unmerged, "every stored spill is in one merged run"
        return [spill for _, spill in sorted(numbering.spills, key=itemgetter(0))]

    def _merge(self, unmerged: _Unmerged) -> Submission:
        sink, size, names = unmerged.sink, unmerged.size, sorted(unmerged.spills)
        sources = [spill for name in names for spill in unmerged.spills[name]]
        unmerged.spills, unmerged.count, unmerged.size = {}, 0, 0
        assert sink.size is not None
        share = max(self._share, 1e-9)
        rows = min(_MOST_ROWS, ROWS_PER_SPAN * sink.size.spans) * size * share / self._size
        full_merges = max(self._runs / _MOST_SOURCES, self._size / self._largest) / share
        runs = full_merges + _LAST_MERGES * sink.size.nodes
        block_size = block_size_for(runs, self._memory * MERGE_PERCENT // 100)
        work = MergeRuns(
            sink=sink._replace(resolution=int(min(MOST_RESOLUTION, max(_LEAST_ROWS, rows)))),
            sources=sources,
            names=names,
            number=next(self._numbers),
            block_size=max(block_size, size // _BLOCKS_PER_MERGE),
        )
        # A replay may have moved them. The node comes first, since it may be lost at any moment.
        node = self._files.holder_of(sources[0].path)
        homes = () if self._files.is_lost(sources[0].path) else (node,)
        return Submission(
            work=work, cost=size, homes=homes, is_bound=bool(homes), memory=BUFFER_PERCENT
        )


def _stored_spills(task: Finished) -> Sequence[StoredSpill]:
    """A map task leaves either all its spills to be merged, or none."""
    spills = spills_of(task.result)
    are_stored = spills and isinstance(spills[0], StoredSpill)
    return cast(Sequence[StoredSpill], spills) if are_stored else ()
