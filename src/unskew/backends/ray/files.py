"""Which node holds each scratch file, and what a job's thread does to those files."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unskew.backends.ray.client import DRIVER, HostClient
from unskew.backends.ray.mirror import Fetch, UnreachableError
from unskew.backends.ray.shared_storage import SharedStorage
from unskew.driver.files import ClusterView, ScratchFiles
from unskew.errors import StorageError
from unskew.scratch_paths import Extent, file_under, folder_under, root_of
from unskew.shuffle.cuts import Bounds
from unskew.shuffle.runs import RunFile
from unskew.storage.input_files import InputFile

# What a whole file is taken to weigh, whose size only its node knows.
_UNKNOWN_SIZE = 1 << 20


class _Copies(NamedTuple):
    extent: Extent
    nodes: tuple[int, ...]


class ClusterFiles(ScratchFiles):
    can_be_lost = True

    def __init__(self) -> None:
        # Lost ones stay, since paths still name them.
        self.clients: dict[int, HostClient] = {}
        self._by_root: dict[str, HostClient] = {}
        self._copies: dict[str, _Copies] = {}
        self._replacements: dict[str, str] = {}
        self._damaged: set[tuple[int, str]] = set()
        self._last_cluster_view = ClusterView({}, {})
        self.shared_storage = SharedStorage(self.live_clients)

    @property
    def has_damage(self) -> bool:
        """Whether any live node may have lost a file."""
        return bool(self._damaged)

    def live_clients(self) -> list[HostClient]:
        return [client for client in list(self.clients.values()) if not client.is_lost]

    def add_client(self, client: HostClient) -> None:
        self.clients[client.node] = self._by_root[client.root] = client

    def add_copies(self, extents: Iterable[Extent], node: int) -> None:
        for extent in extents:
            self._copies[extent.path] = _Copies(extent, (*self._copies_of(extent.path), node))

    def copy_again(self, folders: Iterable[str]) -> None:
        """Gives a second holder to each file in these folders that is down to one."""
        inside = tuple(folder_under("", folder) + "/" for folder in folders)
        wanted: dict[HostClient, list[Fetch]] = {}
        clients = [client for client in self.live_clients() if client.workers]
        for path, (extent, _) in self._copies.copy().items():
            if folder_under("", path).startswith(inside) and len(held := self._holders(path)) == 1:
                others = [client for client in clients if client.node not in held]
                if others and held != [DRIVER]:
                    target = min(others, key=lambda client: len(wanted.get(client, ())))
                    wanted.setdefault(target, []).append(self.fetch_of(extent))
        calls = {client: client.actor.fetch.remote(fetches) for client, fetches in wanted.items()}
        for client, call in calls.items():
            with contextlib.suppress(UnreachableError, StorageError):
                lost = client.answer_to(call).lost_paths
                extents = (fetch.extent for fetch in wanted[client])
                self.add_copies([each for each in extents if each.path not in lost], client.node)

    def add_damage(self, fetches: Iterable[Fetch]) -> None:
        self._damaged.update(
            (fetch.node, fetch.path) for fetch in fetches if fetch.node is not None
        )

    def note_discarded(self, paths: Iterable[str]) -> None:
        owners = ((self._by_root[root_of(path)], path) for path in paths)
        self._damaged.update((owner.node, path) for owner, path in owners if not owner.is_lost)

    def replace(self, lost: str, copy: str) -> None:
        self._replacements[lost] = copy

    def fetch_of(self, extent: Extent) -> Fetch:
        path = self._replacements.get(extent.path, extent.path)
        return Fetch(extent, next(iter(self._holders(path)), None), path)

    def is_lost(self, path: str) -> bool:
        return self.fetch_of(Extent(path)).node is None

    def cluster_view(self) -> ClusterView:
        """With no node left, the last one: a phase is then planned for those that may come."""
        clients = self.live_clients()
        if nodes := {worker: client.node for client in clients for worker in client.workers}:
            rates = {client.node: client.report.bytes_per_s for client in clients if client.workers}
            measured = {node: rate for node, rate in rates.items() if rate}
            self._last_cluster_view = ClusterView(nodes=nodes, bytes_per_s=measured)
        return self._last_cluster_view

    def holder_of(self, path: str) -> int:
        node = self.fetch_of(Extent(path)).node
        return DRIVER if node is None else node

    def bytes_by_holder(self, extents: Iterable[Extent]) -> dict[int, float]:
        held: Counter[int] = Counter()
        for extent in extents:
            held[self.holder_of(extent.path)] += extent.size or _UNKNOWN_SIZE
        return dict(held)

    def moved_runs(self, folder: str) -> dict[str, str]:
        """The shuffle's runs that were lost and made again, with their new paths."""
        inside, moved = folder_under("", folder) + "/", self._replacements.copy()
        return {old: new for old, new in moved.items() if folder_under("", old).startswith(inside)}

    def prefetch(self, node: int, runs: Sequence[RunFile], spans: Sequence[Bounds]) -> None:
        if not self.clients[node].is_lost:
            self.clients[node].actor.prefetch.remote(runs, spans)

    def fetch_to_driver(self, extent: Extent) -> str | None:
        driver, path = self.clients[DRIVER], extent.path
        if DRIVER not in self._copies_of(path):
            failures = driver.answer_to(driver.actor.fetch.remote([self.fetch_of(extent)]))
            if failures.lost_paths:
                return None
        return file_under(driver.root, path)

    def shared_with_nodes(
        self, inputs: Sequence[InputFile], folders: Sequence[str]
    ) -> contextlib.AbstractContextManager[None]:
        return self.shared_storage.in_use(inputs, folders)

    def _holders(self, path: str) -> list[int]:
        """Those that can still give it. The one that made it comes first."""
        return [
            node
            for node in (self._by_root[root_of(path)].node, *self._copies_of(path))
            if not self.clients[node].is_lost and (node, path) not in self._damaged
        ]

    def _copies_of(self, path: str) -> tuple[int, ...]:
        return copies.nodes if (copies := self._copies.get(path)) else ()

    def release(self, folder: str) -> None:
        """It stays until its job ends, since replaying a later step's maps would read it."""

    def release_files(self, paths: Iterable[str]) -> None:
        pass

    def discard(self, paths: Sequence[str]) -> None:
        if not (client := self._by_root[root_of(paths[0])]).is_lost:
            client.discard(paths)

    def remove(self, folder: str) -> None:
        """Returns once no node runs what it was told to kill, which might still write there."""
        clients = self.live_clients()
        for client in clients:
            client.settle()
        for client, call in [(client, client.actor.remove.remote(folder)) for client in clients]:
            with contextlib.suppress(UnreachableError):
                client.answer_to(call)
        super().remove(folder)
        inside = folder_under("", folder) + "/"
        for known in self._copies, self._replacements:
            for path in list(known):
                if folder_under("", path).startswith(inside):
                    del known[path]
        for damaged in self._damaged.copy():
            if folder_under("", damaged[1]).startswith(inside):
                self._damaged.discard(damaged)
