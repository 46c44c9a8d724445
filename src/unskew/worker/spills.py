"""What the driver is told of a run: its summary or, if its node will merge it, only its place."""

import io
import pickle
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unskew.errors import RecordError
from unskew.operators.column_traits import ColumnTraits
from unskew.operators.contracts.samples import KeySample
from unskew.scratch_paths import Extent
from unskew.shuffle.blocks import BlockWriter, read_blocks
from unskew.shuffle.partitions import PREFIX_SIZE
from unskew.shuffle.runs import INDEXED_SIZE, RunFile, SortedRun


class HeavyKey(NamedTuple):
    position: bytes
    label: str
    records: int  # before any combiner; 0 if it only shows where the partitioner put the key
    is_placed: bool = True  # False if its position has zeros for a prefix


class Spill(NamedTuple):
    """A run that a map task wrote, or that was merged from such runs."""

    run: SortedRun  # only its summary
    records: int  # before any combiner
    heavy_keys: list[HeavyKey]
    digest: int
    hashes: bytes | None = None  # of its keys, if they were asked for and are few
    traits: ColumnTraits = frozenset()  # see `ShuffleSpec.inspected`
    # Summed over a step's spills, this is the digest of its records, if that was asked for.
    records_digest: int = 0
    sample: KeySample | None = None

    @property
    def path(self) -> str:
        return self.run.path

    def listed_keys(self) -> dict[bytes, int]:
        """The records of its heavy and its sampled keys."""
        assert self.sample is not None
        heavy = {key.position: key.records for key in self.heavy_keys if key.records}
        return heavy | {position: records for _, position, records in self.sample.keys}

    def numbered(self, origin: int) -> "Spill":
        """Only the driver knows its place among all the spills of the input."""
        return self._in(self.run.file._replace(origin=origin))

    def merged_from(self, origins: Sequence[int]) -> "Spill":
        return self._in(self.run.file._replace(origins=array("I", origins).tobytes()))

    def moved(self, path: str) -> "Spill":
        return self._in(self.run.file._replace(path=path))

    def stored(self, writer: BlockWriter) -> "StoredSpill":
        """Writes it at the end of its run's file."""
        start, stream = writer.size, io.BytesIO()
        pickler = pickle.Pickler(stream)
        pickler.fast = True  # with no memo and no path, a replay's is just as long
        pickler.dump(self.moved(""))
        writer.write(stream.getvalue())
        writer.flush()
        return StoredSpill(self.path, start, writer.size, hash((self.digest, writer.size)))

    def _in(self, file: RunFile) -> "Spill":
        sample = self.sample
        if sample is not None and sample.heads is not None:
            sample = sample._replace(heads=file._replace(footer=sample.heads.footer))
        return self._replace(run=self.run._replace(file=file), sample=sample)


class StoredSpill(NamedTuple):
    """A `Spill` that stays in its run's file, from `start` to the end, for the task that merges."""

    path: str
    start: int
    size: int  # of the file
    digest: int

    def __reduce__(self) -> tuple[object, ...]:
        """The driver passes on millions, and a named tuple's own way takes half as long again."""
        return tuple.__new__, (StoredSpill, tuple(self))

    @property
    def extent(self) -> Extent:
        return Extent(self.path, 0, self.size)

    def load(self) -> Spill:
        [block] = read_blocks(self.path, [self.start, self.size])
        spill: Spill = pickle.loads(block)
        return spill.moved(self.path)


def require_one_partition_a_key(spills: Iterable[Spill]) -> None:
    """Catches a function, such as one that uses hash(None), that differs by process."""
    partitions: dict[bytes, bytes] = {}
    keys = (key for spill in spills for key in spill.heavy_keys if key.is_placed)
    for position, label, *_ in keys:
        prefix, key = position[:PREFIX_SIZE], position[PREFIX_SIZE:]
        if len(position) < INDEXED_SIZE and partitions.setdefault(key, prefix) != prefix:
            raise RecordError(
                f"the partitioner sent the key {label!r} to two reducers; it must give equal "
                "keys the same number, in every process"
            )
