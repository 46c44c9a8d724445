"""What a job takes from its caller besides the plan: blocks of items, and last a `Setting`."""

from collections.abc import Iterable
from typing import NamedTuple

from unskew.runtime.messages import Setting
from unskew.shuffle.spools import Spool, SpoolWriter


class ItemBlock(NamedTuple):
    origin: int
    block: bytes
    records: int


Cargo = Iterable[ItemBlock | Setting]


def unload(cargo: Cargo, folder: str) -> tuple[dict[int, Spool], Setting]:
    """The spool of each origin that has any items, and the setting."""
    writers: dict[int, SpoolWriter] = {}
    for piece in cargo:
        if isinstance(piece, Setting):
            return {origin: writer.finish() for origin, writer in writers.items()}, piece
        if piece.origin not in writers:
            writers[piece.origin] = SpoolWriter(f"{folder}/items-{piece.origin}")
        writers[piece.origin].write(piece.block, piece.records)
    raise AssertionError("the cargo has no setting")
