"""The results of reducing slices of keys, which wait in scratch for their keys' stitches."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from unskew.shuffle.blocks import BLOCK_SIZE
from unskew.shuffle.spools import Spool, write_spool
from unskew.shuffle.stream import Groups
from unskew.shuffle.values import pack, unpack


class Slices:
    def __init__(self, new_path: Callable[[], str], check_merge: bool) -> None:
        self._new_path = new_path
        self.check_merge = check_merge
        self.kept: list[tuple[bytes, Spool]] = []

    def hold(self, results: Iterator[Any]) -> Iterator[Any]:
        """Takes them all now: only then is it known whether their key has been cut."""
        packed, _ = pack(results, sys.maxsize, BLOCK_SIZE)
        if len(packed) < BLOCK_SIZE:
            return iter(unpack(packed))
        spool = write_spool(self._new_path(), chain(unpack(packed), results), divisible=False)
        return chain.from_iterable(spool.batches())

    def keep(self, groups: Groups, results: Iterable[Any]) -> None:
        spool = write_spool(self._new_path(), chain([groups.key()], results), divisible=False)
        self.kept.append((groups.key_position, spool))
