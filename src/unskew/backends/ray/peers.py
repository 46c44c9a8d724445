"""The other hosts, as one host knows them, and its calls to them."""

import contextlib
import time
from collections.abc import Callable

import ray

from unskew.backends.ray.mirror import (
    Fetch,
    FetchFailures,
    ReadReply,
    ReadRequest,
    UnreachableError,
)
from unskew.backends.ray.protocol import HostActor, UpdatePeers
from unskew.backends.ray.remote_calls import Answer, RemoteCall, answer_to

_RETRY_S = 0.1


class Peers:
    def __init__(self, node: int, root: str, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._actors: dict[int, HostActor] = {}
        self._nodes_by_root = {root: node}
        self._lost: set[int] = set()

    def update(self, update: UpdatePeers) -> None:
        self._actors.update(update.joined)
        self._nodes_by_root.update(update.roots)
        self._lost.update(update.lost)

    def node_at(self, root: str) -> int | None:
        """The live node that has this scratch folder."""
        node = self._nodes_by_root.get(root)
        return None if node in self._lost else node

    def read(self, node: int, request: ReadRequest, may_compress: bool) -> ReadReply:
        return self._ask(node, lambda peer: peer.read.remote(request, may_compress))

    def copy(self, node: int, fetches: list[Fetch]) -> FetchFailures:
        """A large copy may take any time, so the deadline is on calls that are made meanwhile."""
        while True:
            if (peer := self._actors.get(node)) is not None:
                call = peer.fetch.remote(fetches)
                while not ray.wait([call], timeout=2 * _RETRY_S)[0]:
                    self._ask(node, lambda peer: peer.greeting.remote())
                with contextlib.suppress(UnreachableError):
                    return answer_to(call, lambda: False)
            self._ask(node, lambda peer: peer.greeting.remote())

    def _ask(self, node: int, ask: Callable[[HostActor], RemoteCall[Answer]]) -> Answer:
        # The driver tells of a dead peer sooner. This is for one that only we cannot reach.
        deadline_s = time.monotonic() + 3 * self._timeout_s

        def is_hopeless() -> bool:
            return node in self._lost or time.monotonic() > deadline_s

        while not is_hopeless():
            # Its handle may still be on the way, and Ray fails a call once a connection drops.
            if (peer := self._actors.get(node)) is not None:
                with contextlib.suppress(UnreachableError):
                    return answer_to(ask(peer), is_hopeless)
            time.sleep(0.01 if peer is None else _RETRY_S)
        raise UnreachableError
