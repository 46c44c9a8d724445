"""What a job takes from its caller besides the plan: blocks of data, blobs, its environment."""

from collections.abc import Callable, Iterable

from unskew.caller.blobs import Blob
from unskew.caller.environment import JobEnvironment
from unskew.frozen import frozen
from unskew.shuffle.spools import Spool, SpoolWriter


@frozen(kw_only=True)
class DataBlock:
    """Some of the records of `from_items` or `from_arrow`."""

    slot: int
    block: bytes
    records: int


JobPayload = Iterable[DataBlock | Blob | JobEnvironment]


def unload(
    payload: JobPayload, folder: str, store: Callable[[Blob], object]
) -> tuple[dict[int, Spool], JobEnvironment]:
    """A spool for each slot that has any records, and the environment."""
    writers: dict[int, SpoolWriter] = {}
    for message in payload:
        if isinstance(message, JobEnvironment):
            return {slot: writer.finish() for slot, writer in writers.items()}, message
        if isinstance(message, Blob):
            store(message)
            continue
        if message.slot not in writers:
            writers[message.slot] = SpoolWriter(f"{folder}/items-{message.slot}")
        writers[message.slot].write(message.block, message.records)
    raise AssertionError("the payload has no environment")
