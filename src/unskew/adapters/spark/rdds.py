"""A partition function for an RDD of pairs."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from random import Random
from typing import TYPE_CHECKING, Any

import pyspark

from unskew.adapters.spark.placement import KeyPlacement, place_keys, sample_size
from unskew.errors import ConfigError, RecordError
from unskew.planning.plans import require_count
from unskew.shuffle.keys import encode, stable_hash

# `pyspark-client` has no RDDs, so nothing here may ask for them on import.
if TYPE_CHECKING:
    from pyspark import RDD

# Every input partition contributes the same number of keys, though some hold more records than
# others, so the sample is taken larger.
_OVERSAMPLING = 3


def bdcp_partitioner(pairs: "RDD[tuple[Any, Any]]", partitions: int) -> Callable[[Any], int]:
    """A `partitionFunc` that places whole keys by their sizes. It runs a job to sample `pairs`.

    Give Spark the same count of partitions. A key's size is its number of pairs, which suits
    `groupByKey` and `partitionBy`. `reduceByKey` combines first, and has little skew to remove.

    >>> pairs = spark.sparkContext.parallelize([("a", 1), ("b", 2), ("a", 3)], 1)
    >>> sorted(pairs.groupByKey(2, bdcp_partitioner(pairs, 2)).mapValues(sum).collect())
    [('a', 4), ('b', 2)]
    """
    if not hasattr(pyspark, "RDD") or not isinstance(pairs, pyspark.RDD):
        raise ConfigError(f"pairs is a {type(pairs).__name__}; give an RDD of (key, value) pairs")
    partitions = require_count(partitions, "partitions")
    each = 1 + _OVERSAMPLING * sample_size(partitions) // max(1, pairs.getNumPartitions())
    sizes: dict[int, float] = defaultdict(float)
    for fingerprint, size in pairs.mapPartitionsWithIndex(partial(_sampled_sizes, each)).collect():
        sizes[fingerprint] += size
    return partial(_partition, place_keys(sizes, partitions))


def _partition(placement: KeyPlacement, key: Any) -> int:
    if (slices := placement.heavy.get(fingerprint := _fingerprint(key))) is not None:
        return slices[0]
    return placement.buckets[fingerprint % len(placement.buckets)]


def _fingerprint(key: Any) -> int:
    # Spark's hash tells NaNs apart, and refuses to run on a driver without PYTHONHASHSEED.
    try:
        return stable_hash(encode(key))
    except RecordError:
        return int(pyspark.rdd.portable_hash(key))


def _sampled_sizes(most: int, seed: int, pairs: Iterable[Any]) -> Iterator[tuple[int, float]]:
    """Keeps the keys with the highest random draws, which needs no first pass to count them."""
    serials = count()
    # Data made with the partition's number as its seed must not get the same draws.
    draw = Random(f"unskew {seed}").random
    draws = zip(iter(draw, None), map(_key_of, pairs), serials, strict=False)
    sample = heapq.nlargest(most, draws, key=lambda drawn: drawn[0])
    weight = next(serials) / max(1, len(sample))
    for fingerprint, seen in Counter(_fingerprint(key) for _, key, _ in sample).items():
        yield fingerprint, seen * weight


def _key_of(pair: Any) -> Any:
    try:
        key, _ = pair
    except (TypeError, ValueError):
        raise RecordError(
            f"bdcp_partitioner needs (key, value) pairs, but got the {type(pair).__name__} "
            f"{pair!r:.80}"
        ) from None
    return key
