"""A position's prefix: the key's hash, or the number of its partition.

The prefix is the hash under `auto`, and the partition's number under `hash`, `bdcp` and a function.
A sort and `range` have no prefix.
"""

import operator
from collections.abc import Callable
from typing import Any

from unskew.errors import RecordError
from unskew.shuffle.keys import stable_hash

PREFIX_SIZE = 4

PartitionFunction = Callable[[Any, int], int]


def prefix_of(number: int) -> bytes:
    return number.to_bytes(PREFIX_SIZE, "big")


def hash_position(encoded_key: bytes) -> bytes:
    return prefix_of(stable_hash(encoded_key)) + encoded_key


def checked_partition(function: PartitionFunction, key: Any, reducers: int) -> int:
    partition = function(key, reducers)
    if not hasattr(partition, "__index__") or not 0 <= partition < reducers:
        raise RecordError(
            f"the partitioner returned {partition!r:.80} for the key {key!r:.80}; "
            f"it must return a whole number from 0 to {reducers - 1}"
        )
    return operator.index(partition)
