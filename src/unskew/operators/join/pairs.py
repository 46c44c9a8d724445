"""The join of pairs."""

import sys
from collections.abc import Iterator
from itertools import chain, count
from typing import Any

from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text
from unskew.operators.join.spec import LEFT, NULL_SALTS, RIGHT, BroadcastIndex, Join, JoinSpec
from unskew.operators.shuffle_operator import ShuffleOperator, SortBuffers, fill_with_pairs
from unskew.shuffle.joining import Joiner, MatchedValues
from unskew.shuffle.keys import encode
from unskew.shuffle.sort_buffer import as_pair
from unskew.shuffle.spools import Spool
from unskew.shuffle.values import pack, unpack

_NULL = encode(None)


@frozen(eq=False)
class PairJoinSpec(JoinSpec):
    how: str
    null_salts: int = NULL_SALTS

    def describe(self) -> str:
        return call_text(self.name, how=repr(self.how))

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        return _PairJoin(self, side)

    def broadcast_index(self, spools: list[Spool], side: int) -> BroadcastIndex:
        return _PairIndex(self, spools, side)


class _PairIndex:
    """Keeps the pairs as bytes, since each match gets a copy that later steps may change.

    It takes one record at a time, so that an error names that record and a cut can take the next.
    """

    def __init__(self, spec: JoinSpec, spools: list[Spool], side: int) -> None:
        rule = spec.match_rule(1 - side)
        self._side, self._only_filters = side, spec.only_filters
        self._unmatched = [b""] if rule.keeps_streamed else []
        self._matches: dict[bytes, list[bytes]] = {}
        for record in chain.from_iterable(batch for spool in spools for batch in spool.batches()):
            pair = as_pair(record, JoinSpec.name)
            if not _has_null(pair[0]):
                found = self._matches.setdefault(encode(pair[0]), [])
                if len(found) < rule.most_partners:
                    found.append(pack(iter(pair), 2, sys.maxsize)[0])

    def join(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        matches, unmatched, side = self._matches, self._unmatched, self._side
        for record in stream:
            key, value = as_pair(record, JoinSpec.name)
            found = matches.get(encode(key), unmatched)
            if self._only_filters:
                if found:
                    yield key, value
                continue
            packed = pack(iter([value]), 1, 1)[0] if len(found) > 1 else b""
            for partner in found:
                other_key, other = unpack(partner) if partner else (key, None)
                [value] = unpack(packed) if packed else [value]
                yield (key, (value, other)) if side == RIGHT else (other_key, (other, value))


def _has_null(key: Any) -> bool:
    if type(key) in (str, int):
        return False
    return any(map(_has_null, key)) if isinstance(key, tuple) else encode(key) == _NULL


class _PairJoin(Join):
    """A null key is shuffled as (None, side, salt), with the key itself beside its value."""

    def __init__(self, spec: JoinSpec, side: int) -> None:
        super().__init__(spec, side)
        self._only_filters = spec.only_filters

    def fill(self, records: Iterator[Any], buffers: SortBuffers) -> None:
        fill_with_pairs(self._salted(records), buffers, None, JoinSpec.name)

    def _salted(self, records: Iterator[Any]) -> Iterator[Any]:
        nulls = count()
        for record in records:
            key, value = as_pair(record, JoinSpec.name)
            if not _has_null(key):
                yield key, None if self.combines else value
            elif self.is_kept:
                yield (None, self.side, next(nulls) % self.null_salts), (key, value)

    def shown_key(self, key: Any) -> Any:
        return None if _is_salted(key) else key

    def join(self, joiner: Joiner) -> Iterator[Any]:
        out = MatchedValues()
        for _ in self.matches(joiner, out):
            key, *values = out.match
            if self.side == RIGHT:
                values.reverse()
            if _is_salted(key):
                side = key[1]
                key, values[side] = values[side]
            yield key, values[LEFT] if self._only_filters else tuple(values)


def _is_salted(key: Any) -> bool:
    return type(key) is tuple and len(key) == 3 and key[0] is None
