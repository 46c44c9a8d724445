"""The results of reducing slices of keys, which wait in scratch for their keys' stitches."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from unskew.shuffle.blocks import BLOCK_SIZE
from unskew.shuffle.packing import value_under, values_under
from unskew.shuffle.spools import Spool, write_spool
from unskew.shuffle.stream import Groups

_ROLE = "reduce, which has a merge,"


class Slices:
    def __init__(self, new_path: Callable[[], str], records: int) -> None:
        self.new_path = new_path
        self.span_records = records
        self.kept: list[tuple[bytes, Spool]] = []
        # Whether the function of `map_groups` gave no row for some key.
        self.drops_keys = False

    def hold(self, key: Any, pairs: Iterator[Any]) -> Iterator[Any]:
        """Takes all their values now: only then is it known whether the key has been cut."""
        values, has_more = values_under(key, pairs, _ROLE, BLOCK_SIZE)
        if not has_more:
            return iter(values)
        rest = (value_under(key, pair, _ROLE) for pair in pairs)
        spool = write_spool(self.new_path(), chain(values, rest), divisible=False)
        return chain.from_iterable(spool.batches())

    def keep(self, groups: Groups, results: Iterable[Any]) -> None:
        spool = write_spool(self.new_path(), chain([groups.key()], results), divisible=False)
        self.kept.append((groups.key_position, spool))
