"""What all joins share.

Each side has runs of its own. In a span, one side is streamed: it is claimed and cut as usual,
also inside a key. The other side's runs are its *partners*, which every slice of a key reads whole.

A broadcast join streams its larger side too, and finds the partners in an index of the smaller one.
Both ways give the rows that `JoinSpec.match_rule` says.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

from unskew.frozen import frozen
from unskew.operators.base import NO_COLUMNS, MapOperator, PushedLimit, WrittenColumns
from unskew.operators.context import TaskContext
from unskew.operators.shuffle_operator import ShuffleOperator
from unskew.operators.shuffle_spec import HotKeys, ShuffleSpec
from unskew.shuffle.blocks import read_blocks
from unskew.shuffle.joining import Joiner, Matches
from unskew.shuffle.packing import Packer
from unskew.shuffle.spools import Spool, SpoolWriter
from unskew.shuffle.stream import Groups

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
NULL_SALTS = 4096


class MatchRule(NamedTuple):
    """The rows that a kind of join gives, with one side streamed.

    A streamed record that has partners gives a row with each of the first `most_partners`.
    """

    # Whether a record that has no partner gives a row alone, on each side.
    keeps_streamed: bool
    keeps_partners: bool
    most_partners: int


class BroadcastIndex(Protocol):
    """For each key of a broadcast side, the matches that the `MatchRule` gives it."""

    def join(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]: ...


class JoinSpec(ShuffleSpec):
    name = "join"
    is_divisible = True
    needs_stitch = False
    hot_keys = HotKeys("each slice meets all of its partners")
    how: str
    # How many keys a side's nulls are spread over. Which row gets which depends on the map tasks.
    null_salts: int

    @property
    def only_filters(self) -> bool:
        """Whether it gives left records as they are, so that only the left side can be streamed."""
        return self.how in _MOST_PARTNERS

    @property
    def filtered_side(self) -> int | None:
        """A side whose unmatched records are dropped, so a Bloom filter may drop them early."""
        return next((side for side in (RIGHT, LEFT) if side not in KEPT_SIDES[self.how]), None)

    def input_limit(self, limit: PushedLimit | None) -> PushedLimit | None:
        """The larger side of a broadcast join is read only as far as the join is."""
        return limit and PushedLimit(None)

    def writes_keys(self, written: WrittenColumns) -> bool:
        """A hot key may come from either side, and only an outer join keeps the keys of both."""
        return self.how == "outer" and written is None

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        # A right column may come out under another name.
        is_kept = side in KEPT_SIDES[self.how] and not self.only_filters
        return written if is_kept and (side == LEFT or written is None) else NO_COLUMNS

    def without_null_salts(self) -> Self:
        """Returns a copy in which a row falls in the same span however the input was split."""
        return replace(self, null_salts=1)  # type: ignore[call-arg]

    def match_rule(self, streamed: int) -> MatchRule:
        kept, most_partners = KEPT_SIDES[self.how], _MOST_PARTNERS.get(self.how, sys.maxsize)
        return MatchRule(streamed in kept, 1 - streamed in kept, most_partners)

    def may_broadcast(self, side: int) -> bool:
        """Refuses a side that keeps its unmatched records, since no task sees all its matches."""
        return side not in KEPT_SIDES[self.how] and not (self.only_filters and side == LEFT)

    def broadcast_index(self, spools: list[Spool], side: int) -> BroadcastIndex:
        """Loads the broadcast `side` from its spools."""
        raise NotImplementedError


@frozen(eq=False)
class BroadcastJoin(MapOperator):
    """A broadcast join, as a map operator on its larger side."""

    spec: JoinSpec
    small: list[Spool]
    side: int

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        build = partial(self.spec.broadcast_index, self.small, self.side)
        index: BroadcastIndex = context.instances.broadcast(self.small[0].path, build)
        yield from index.join(stream, context)


class Join(ShuffleOperator):
    """The tasks' side of a shuffled join. A reduce task calls `join` instead of `reduce`."""

    divides_heavy_keys = True

    def __init__(self, spec: JoinSpec, side: int) -> None:
        self.side, self.rule, self.null_salts = side, spec.match_rule(side), spec.null_salts
        self.is_kept = self.rule.keeps_streamed
        self.combines = spec.only_filters and side == RIGHT

    def combine(self, packer: Packer, groups: Groups) -> None:
        packer.fold(groups, None)

    def join(self, joiner: Joiner) -> Iterator[Any]:
        raise NotImplementedError

    def matches(self, joiner: Joiner, out: Matches) -> Iterator[None]:
        return joiner.run(out, *self.rule)


class SpilledPartners:
    """Keeps a key's partners in scratch, if there are too many to hold in memory."""

    def __init__(self, new_path: Callable[[], str]) -> None:
        self._writer = SpoolWriter(new_path())
        self._spool: Spool | None = None

    def write(self, block: bytes) -> None:
        self._writer.write(block, 1)

    def read(self, number: int) -> bytes:
        spool = self._spool = self._spool or self._writer.finish()
        return next(read_blocks(spool.path, spool.offsets[number : number + 2]))
