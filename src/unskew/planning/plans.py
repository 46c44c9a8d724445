"""The planner without an engine, for callers who know their keys' sizes."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import index
from typing import SupportsIndex, TypeVar

from unskew.errors import ConfigError
from unskew.planning.bdcp import assign
from unskew.planning.tiling import tile
from unskew.shuffle.keys import encode, stable_hash
from unskew.shuffle.partitions import PartitionFunction, checked_partition, hash_position

PARTITIONERS = ("auto", "bdcp", "hash", "range")

Key = TypeVar("Key")


@dataclass(frozen=True)
class Plan:
    """Places any key on a reducer. `loads` has the sum of the planned sizes on each.

    >>> unskew.planning.plan({"a": 3, "b": 3, "hot": 6}, reducers=2).loads
    [6, 6]
    """

    loads: list[float]
    _partitioner: str | PartitionFunction = field(repr=False)
    _table: dict[bytes, int] = field(repr=False)
    _bounds: list[bytes] = field(repr=False)

    def partition(self, key: object) -> int:
        """The number of the key's reducer, from 0. The key need not be one that was planned.

        >>> unskew.planning.plan({"a": 3, "b": 3, "hot": 6}, reducers=2).partition("hot")
        0
        """
        if callable(self._partitioner):
            return checked_partition(self._partitioner, key, len(self.loads))
        encoded = encode(key)
        if self._partitioner in _POSITIONS:
            return bisect_right(self._bounds, _POSITIONS[self._partitioner](encoded))
        return self._table.get(encoded, stable_hash(encoded) % len(self.loads))


_POSITIONS: dict[str, Callable[[bytes], bytes]] = {"auto": hash_position, "range": bytes}


def plan(
    sizes: Mapping[Key, float],
    reducers: int,
    *,
    partitioner: str | PartitionFunction = "bdcp",
    speeds: Sequence[float] | None = None,
) -> Plan:
    """Places whole keys on `reducers` reducers. Only `bdcp` heeds their `speeds`.

    >>> sizes = dict.fromkeys(range(90), 1)
    >>> unskew.planning.plan(sizes, reducers=2, speeds=[2, 1]).loads
    [60, 30]
    """
    require_partitioner(partitioner)
    reducers = require_count(reducers, "reducers")
    speeds = [1.0] * reducers if speeds is None else list(speeds)
    if len(speeds) != reducers or not all(_is_size(speed) and speed > 0 for speed in speeds):
        raise ConfigError(
            f"speeds is {speeds!r}; give {reducers} positive numbers, one for each reducer"
        )
    clusters: dict[bytes, float] = {}
    for key, size in sizes.items():
        if not _is_size(size):
            raise ConfigError(f"the key {key!r} has the size {size!r}; use a number, 0 or more")
        encoded = encode(key)
        clusters[encoded] = clusters.get(encoded, 0) + size
    table = assign(clusters, speeds) if partitioner == "bdcp" else {}
    bounds = []
    if isinstance(partitioner, str) and partitioner in _POSITIONS:
        costs = {_POSITIONS[partitioner](key): size for key, size in clusters.items()}
        bounds = [low for low, _, _ in tile(costs, reducers) if low is not None]
    planned = Plan([0] * reducers, partitioner, table, bounds)
    for key, size in sizes.items():
        planned.loads[planned.partition(key)] += size
    return planned


def require_partitioner(partitioner: object) -> None:
    if not callable(partitioner) and partitioner not in PARTITIONERS:
        raise ConfigError(
            f"partitioner is {partitioner!r}; use {', '.join(map(repr, PARTITIONERS))}, "
            "or a function of the key and the number of reducers"
        )


def require_count(value: object, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex) or index(value) < least:
        raise ConfigError(f"{name} is {value!r}; use a whole number, {least} or more")
    return index(value)


def _is_size(value: float) -> bool:
    """The caller may have passed anything. NumPy's numbers and `Decimal` count as numbers."""
    return hasattr(value, "__float__") and 0 <= value < math.inf
