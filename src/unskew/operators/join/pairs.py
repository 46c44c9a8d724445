"""The join of pairs."""

import sys
from collections.abc import Iterator
from itertools import chain, count
from typing import Any

from unskew.frozen import frozen
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text
from unskew.operators.join.spec import KEPT_SIDES, LEFT, NULL_SALTS, RIGHT, Join, JoinSpec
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

    def probe(
        self, stream: Iterator[Any], small: list[Spool], side: int, context: TaskContext
    ) -> Iterator[Any]:
        partners = context.instances.broadcast(small[0].path, lambda: _packed_by_key(small))
        is_kept = 1 - side in KEPT_SIDES[self.how]
        for record in stream:
            key, value = as_pair(record, self.name)
            found = partners.get(encode(key), ())
            if self.only_filters:
                if bool(found) != is_kept:
                    yield key, value
                continue
            packed = pack(iter([value]), 1, 1)[0] if len(found) > 1 else b""
            for other_key, other in map(unpack, found):
                [value] = unpack(packed) if packed else [value]
                yield (key, (value, other)) if side == RIGHT else (other_key, (other, value))
            if is_kept and not found:
                yield key, (value, None) if side == RIGHT else (None, value)


def _packed_by_key(spools: list[Spool]) -> dict[bytes, list[bytes]]:
    """Keeps the pairs as bytes, since each match gets a copy that later steps may change."""
    packed: dict[bytes, list[bytes]] = {}
    for record in chain.from_iterable(batch for spool in spools for batch in spool.batches()):
        pair = as_pair(record, "join")
        if not _has_null(pair[0]):
            packed.setdefault(encode(pair[0]), []).append(pack(iter(pair), 2, sys.maxsize)[0])
    return packed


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
