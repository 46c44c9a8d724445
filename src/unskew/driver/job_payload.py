"""What a job takes from its caller besides the plan: blocks of items, then its environment."""

from collections.abc import Iterable
from typing import NamedTuple

from unskew.caller.environment import JobEnvironment
from unskew.shuffle.spools import Spool, SpoolWriter


class ItemBlock(NamedTuple):
    origin: int
    block: bytes
    records: int


JobPayload = Iterable[ItemBlock | JobEnvironment]


def unload(payload: JobPayload, folder: str) -> tuple[dict[int, Spool], JobEnvironment]:
    """The spool of each origin that has any items, and the setting."""
    writers: dict[int, SpoolWriter] = {}
    for piece in payload:
        if isinstance(piece, JobEnvironment):
            return {origin: writer.finish() for origin, writer in writers.items()}, piece
        if piece.origin not in writers:
            writers[piece.origin] = SpoolWriter(f"{folder}/items-{piece.origin}")
        writers[piece.origin].write(piece.block, piece.records)
    raise AssertionError("the payload has no setting")
