"""What a job's thread does to scratch files, on one machine. Ray's back end does it on many."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property

from unskew.errors import storage_errors
from unskew.scheduling import SLOW_LINK
from unskew.scratch_paths import Extent
from unskew.shuffle.cuts import Bounds
from unskew.shuffle.runs import RunFile
from unskew.storage.input_files import InputFile


@dataclass(frozen=True)
class ClusterView:
    """The workers that a phase is planned for."""

    nodes: Mapping[int, int]  # of each worker
    bytes_per_s: Mapping[int, float]  # at which each node fetches, if that is known

    @cached_property
    def workers(self) -> Mapping[int, int]:
        """How many each node has."""
        return Counter(self.nodes.values())

    @cached_property
    def slowly_linked(self) -> int:
        """How many of the workers are on a node with a slow link."""
        rates = self.bytes_per_s
        # Not from `statistics`: a server's client loads this, and may have a module of that name.
        slow = sorted(rates.values())[len(rates) // 2] / SLOW_LINK if rates else 0
        return sum(self.workers[node] for node, rate in rates.items() if rate <= slow)


class ScratchFiles:
    can_be_lost = False

    def __init__(self, workers: int) -> None:
        self._cluster_view = ClusterView(dict.fromkeys(range(workers), 0), {})

    def cluster_view(self) -> ClusterView:
        return self._cluster_view

    def shared_with_nodes(
        self, inputs: Sequence[InputFile], folders: Sequence[str]
    ) -> AbstractContextManager[None]:
        """Raises unless every node can read the inputs and write in the folders."""
        return nullcontext()

    def release(self, folder: str) -> None:
        """No later phase reads it, but a replay may."""
        self.remove(folder)

    def release_files(self, paths: Iterable[str]) -> None:
        for path in paths:
            with storage_errors(path):
                os.unlink(path)

    def discard(self, paths: Sequence[str]) -> None:
        """Files of one node that nothing will read again, unless their merged run is lost."""
        self.release_files(paths)

    def remove(self, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def bytes_by_holder(self, extents: Iterable[Extent]) -> dict[int, float]:
        """Their bytes on each node, if there are several."""
        return {}

    def holder_of(self, path: str) -> int:
        return 0

    def prefetch(self, node: int, runs: Sequence[RunFile], spans: Sequence[Bounds]) -> None:
        pass

    def fetch_to_driver(self, extent: Extent) -> str | None:
        """The path at which this process can read it, unless it is lost."""
        return extent.path

    def is_lost(self, path: str) -> bool:
        return False

    def note_discarded(self, paths: Iterable[str]) -> None:
        """Makes these discarded files count as lost, since a replay needs them after all."""
        raise NotImplementedError

    def replace(self, lost: str, copy: str) -> None:
        raise NotImplementedError
