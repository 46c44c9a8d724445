"""Tells a node that is cut off from an object store from a store that is down for all."""

import contextlib
import socket
import threading
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from unskew.backends.ray.client import HostClient
from unskew.backends.ray.mirror import UnreachableError

_PEERS_ASKED = 2
_CONNECT_S = 5.0


class StoreLinks:
    def __init__(self, on_cut: Callable[[HostClient], None]) -> None:
        """`on_cut` is called from another thread."""
        self._on_cut = on_cut
        self._suspects: set[int] = set()

    def check(self, suspect: HostClient, endpoint: str, clients: Sequence[HostClient]) -> None:
        """Returns at once. A node is cut off only if it cannot connect now, and another can."""
        others = [client for client in clients if client.workers and client is not suspect]
        if others and suspect.node not in self._suspects:
            self._suspects.add(suspect.node)
            arguments = suspect, endpoint, others[:_PEERS_ASKED]
            threading.Thread(target=self._check, args=arguments, daemon=True).start()

    def _check(self, suspect: HostClient, endpoint: str, peers: list[HostClient]) -> None:
        def connects(client: HostClient) -> bool:
            return client.answer_to(client.actor.connects_to.remote(endpoint))

        # The peers come first, or a store that has just come back would condemn the suspect.
        with contextlib.suppress(UnreachableError):
            if any(map(connects, peers)) and not connects(suspect):
                self._on_cut(suspect)
        self._suspects.remove(suspect.node)


def connects_to(endpoint: str) -> bool:
    url = urlsplit(endpoint)
    port = url.port or (80 if url.scheme == "http" else 443)
    try:
        socket.create_connection((url.hostname, port), _CONNECT_S).close()
    except OSError:
        return False
    return True
