"""Finds a span's bytes in the runs of other nodes, and brings them into this node's mirror."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from unskew.backends.ray.mirror import Fetch, FetchFailures, FetchProgress, Mirror
from unskew.scratch_paths import Extent, root_of
from unskew.shuffle.runs import RunSlice


class SpanFetcher:
    def __init__(self, node: int, mirror: Mirror, node_at: Callable[[str], int | None]) -> None:
        """`node_at` gives the live node that has a scratch folder."""
        self._node, self._mirror, self._node_at = node, mirror, node_at

    def fetch(
        self, slices: Sequence[RunSlice], moved: Mapping[str, str], progress: FetchProgress
    ) -> FetchFailures:
        """Each step reads in the mirror what the one before has brought."""
        for extent_of in RunSlice.directory_extent, RunSlice.pages_extent, RunSlice.blocks_extent:
            fetches = self._fetches(map(extent_of, slices), moved)
            failures = self._mirror.fetch(fetches, progress)
            if failures.lost_paths or progress.is_cancelled:
                return failures
        remote = sum(fetch.extent.size for fetch in fetches if fetch.node != self._node)
        progress.remote_share = remote / max(1, sum(fetch.extent.size for fetch in fetches))
        return failures

    def _fetches(self, extents: Iterable[Extent], moved: Mapping[str, str]) -> list[Fetch]:
        found = ((extent, moved.get(extent.path, extent.path)) for extent in extents if extent.size)
        return [Fetch(extent, self._node_at(root_of(path)), path) for extent, path in found]
