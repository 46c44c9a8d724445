"""What all joins share, and the join of pairs.

Each side has runs of its own. In a span, one side *drives*: it is claimed and cut like any other,
also inside a key. The other side's runs are its *partners*, which every slice of a key reads whole.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

from unskew.operators.context import TaskContext
from unskew.operators.recipes import ShuffleSpec
from unskew.operators.shuffles import ShuffleOperator, SortBuffers, fill_with_pairs
from unskew.shuffle.blocks import read_blocks
from unskew.shuffle.joining import Joiner, MatchedValues, Matches
from unskew.shuffle.keys import encode
from unskew.shuffle.packing import Packer
from unskew.shuffle.sort_buffer import as_pair
from unskew.shuffle.spools import Spool, SpoolWriter
from unskew.shuffle.stream import Groups
from unskew.shuffle.values import pack, unpack

LEFT, RIGHT = 0, 1
# The sides whose records stay when they match nothing.
KEPT_SIDES = {
    "inner": (),
    "left": (LEFT,),
    "right": (RIGHT,),
    "outer": (LEFT, RIGHT),
    "semi": (),
    "anti": (LEFT,),
}
_MOST_PARTNERS = {"semi": 1, "anti": 0}
_NULL = encode(None)
NULL_SALTS = 4096


class JoinSpec(ShuffleSpec):
    name = "join"
    is_divisible = True
    how: str
    # How many keys a side's nulls are spread over. Which row gets which depends on the map tasks.
    null_salts: int

    @property
    def only_filters(self) -> bool:
        """Whether it gives left records as they are, so that only the left side can drive."""
        return self.how in _MOST_PARTNERS

    @property
    def filtered_side(self) -> int | None:
        """One whose records are not needed if they match nothing."""
        return next((side for side in (RIGHT, LEFT) if side not in KEPT_SIDES[self.how]), None)

    def may_broadcast(self, side: int) -> bool:
        """No task could tell that a broadcast record has matched nothing."""
        return side not in KEPT_SIDES[self.how] and not (self.only_filters and side == LEFT)

    def probe(
        self, stream: Iterator[Any], small: list[Spool], side: int, context: TaskContext
    ) -> Iterator[Any]:
        """Joins the stream to the `small` side."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Probe:
    """A broadcast join, as a row operation on its larger side."""

    spec: JoinSpec
    small: list[Spool]
    side: int

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        return self.spec.probe(stream, self.small, self.side, context)


class Join(ShuffleOperator):
    name = "join"
    divides_heavy_keys = True

    def __init__(self, spec: JoinSpec, side: int) -> None:
        self.side, self._how, self.null_salts = side, spec.how, spec.null_salts
        self.is_kept = side in KEPT_SIDES[spec.how]
        self.combines = spec.only_filters and side == RIGHT

    def combine(self, packer: Packer, groups: Groups) -> None:
        packer.fold(groups, None)

    def join(self, joiner: Joiner) -> Iterator[Any]:
        raise NotImplementedError

    def matches(self, joiner: Joiner, out: Matches) -> Iterator[None]:
        keeps_partners = 1 - self.side in KEPT_SIDES[self._how]
        most_partners = _MOST_PARTNERS.get(self._how, sys.maxsize)
        return joiner.run(out, self.is_kept, keeps_partners, most_partners)


class Overflow:
    """The partners of a key that has too many to hold."""

    def __init__(self, new_path: Callable[[], str]) -> None:
        self._writer = SpoolWriter(new_path())
        self._spool: Spool | None = None

    def write(self, block: bytes) -> None:
        self._writer.write(block, 1)

    def read(self, number: int) -> bytes:
        spool = self._spool = self._spool or self._writer.finish()
        return next(read_blocks(spool.path, spool.offsets[number : number + 2]))


@dataclass(frozen=True, eq=False)
class PairJoinSpec(JoinSpec):
    how: str
    null_salts: int = NULL_SALTS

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
            own = pack(iter([value]), 1, 1)[0] if len(found) > 1 else b""
            for other_key, other in map(unpack, found):
                [value] = unpack(own) if own else [value]
                yield (key, (value, other)) if side == RIGHT else (other_key, (other, value))
            if is_kept and not found:
                yield key, (value, None) if side == RIGHT else (None, value)


def _packed_by_key(spools: list[Spool]) -> dict[bytes, list[bytes]]:
    """Packed, since each match gets a copy that it may change."""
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

    def fill(self, records: Iterator[Any], tables: SortBuffers) -> None:
        fill_with_pairs(self._salted(records), tables, None, self.name)

    def _salted(self, records: Iterator[Any]) -> Iterator[Any]:
        nulls = count()
        for record in records:
            key, value = as_pair(record, self.name)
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
