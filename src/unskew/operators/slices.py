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
    def __init__(self, new_path: Callable[[], str], records: int, may_keep: bool = False) -> None:
        self.new_path = new_path
        self.span_records = records
        # Whether a key that no other task has a slice of may be left to later tasks too.
        self.may_keep = may_keep
        self.kept_records = 0
        # The seconds, records and key of the slowest call on a part of a key.
        self.slowest: tuple[float, int, Any] | None = None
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

    def keep_rows(self, groups: Groups, rows: Spool) -> None:
        """Keeps a slice of a key as it is, if the spec has `key_passes`."""
        self.kept.append((groups.key_position, rows))
        self.kept_records += rows.length
