"""The sink of a map task: a sort buffer, written out as a run whenever it is full.

The sort buffer is a hash table of positions, with their values in a log. Only its distinct
positions are sorted, so skew makes a map task cheaper. Records enter in batches, so that their
cache misses overlap. A value that repeats, such as the 1 of a word count, is only counted.

Values are encoded as soon as they are yielded. That protects them from later change, and makes the
buffer's memory exact. Combiners therefore run when the buffer is written out.

Each task judges from its own runs whether the shuffle's runs should be merged, so a small job pays
nothing for merging. If so, it stores each summary at the end of its run's file, and tells the
driver only where that is.
"""

import heapq
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from unskew.errors import storage_errors
from unskew.operators.column_traits import ColumnTrait
from unskew.operators.context import TaskContext
from unskew.operators.contracts.samples import Effort, key_sample
from unskew.operators.locations import KeyLocation
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.scratch_paths import readable
from unskew.shuffle.blocks import BLOCK_SIZE, BlockWriter
from unskew.shuffle.cost import cost_of
from unskew.shuffle.digests import DigestedStream
from unskew.shuffle.keys import encode, stable_hash
from unskew.shuffle.partitions import PREFIX_SIZE, checked_partition, prefix_of
from unskew.shuffle.run_writer import RunWriter
from unskew.shuffle.runs import INDEXED_SIZE
from unskew.shuffle.sort_buffer import SortBuffer
from unskew.shuffle.sorting import SortedBuffer
from unskew.shuffle.stream import Stream
from unskew.worker.lazy_imports import row_digest
from unskew.worker.shuffle_reader import key_location
from unskew.worker.spills import HeavyKey, Spill, StoredSpill

if TYPE_CHECKING:
    from unskew.shuffle.tables.row_buffer import RowBuffer

# Under a partition function, each run lists so many keys with their partitions. Runs are compared
# on those, to find a function that differs between processes.
PROBE_KEYS = 32
# A resolution is the number of rows in a run's summary. All of a shuffle's summaries together have
# about `ROWS_PER_SPAN` for each span, which is enough to cut spans of equal cost.
LEAST_RESOLUTION, MOST_RESOLUTION, ROWS_PER_SPAN = 16, 2048, 256
_LEAST_HEAVY = 16
# Merging writes all the data once more. That pays once runs are many and each span's slice of
# one is small, or once they are too many for the driver to hear of and for one merge to hold.
_FEW_RUNS, _FEW_RUNS_ON_A_NODE = 256, 4
_SMALL_SLICE = 4 * BLOCK_SIZE
_MOST_RUNS = 4096


class Placement(NamedTuple):
    """How a map task gives each key its prefix, which sorts the key into its partition."""

    # None for no prefix, 0 for the key's hash, or else the number of partitions.
    prefix: int | None
    function: int | None = None  # the slot of the user's partition function
    table_path: str | None = None  # a pickle that maps keys, or their buckets, to reducers
    # The number of reducers, if the operation places its keys itself.
    fixed_reducers: int = 0

    @property
    def prefix_size(self) -> int:
        return 0 if self.prefix is None else PREFIX_SIZE


class ShuffleSize(NamedTuple):
    """What a map task needs to judge, from its own runs, how many the shuffle will have."""

    tasks: int
    cost: float
    spans: int  # at the least
    nodes: int

    def is_worth_merging(self, spills: Sequence[Spill], task_cost: float) -> bool:
        # A task's last run is a partial buffer, and the others go by its input.
        runs = self.tasks + (len(spills) - 1) * self.cost / max(1, task_cost)
        if not spills or runs <= max(_FEW_RUNS, _FEW_RUNS_ON_A_NODE * self.nodes):
            return False
        slice_size = sum(spill.run.size for spill in spills) / len(spills) / self.spans
        return slice_size < _SMALL_SLICE or runs > _MOST_RUNS


class ToRuns(NamedTuple):
    spec: ShuffleSpec
    placement: Placement
    resolution: int
    folder: str
    side: int = 0  # which of the operator's inputs the task maps
    most_hashes: int = 0  # for the whole task
    bloom_filter_path: str | None = None
    digests_records: bool = False
    effort: Effort | None = None  # how thoroughly the operation's contract is checked
    size: ShuffleSize | None = None  # if its runs may be merged

    def resolution_of(self, spill: int) -> int:
        """`resolution` is for the whole task, or the summaries would grow with each spill."""
        return max(min(LEAST_RESOLUTION, self.resolution), self.resolution // (spill + 1))

    def consume(
        self, records: Iterator[Any], context: TaskContext
    ) -> list[Spill] | list[StoredSpill]:
        spiller, traits = _Spiller(self, context), set[ColumnTrait]()
        spiller.fill(self.spec.inspected(records, traits))
        context.shuffled_cost = sum(spill.run.cost for spill in spiller.spills)
        spills = [spill._replace(traits=frozenset(traits)) for spill in spiller.recounted()]
        # A task that awaits a `close` may run again, and give other runs than were merged.
        if self.size and not context.is_replay and not context.instances.awaits_close:
            stores = self.size.is_worth_merging(spills, context.source_cost)
            context.conditions = context.conditions._replace(stores_spills=stores)
        if context.conditions.stores_spills:
            return list(map(Spill.stored, spills, spiller.files))
        return spills


class _Spiller:
    """The `SortBuffers` of a map task."""

    def __init__(self, sink: ToRuns, context: TaskContext) -> None:
        self._sink, self._context = sink, context
        self.operation = sink.spec.build(context, sink.side)
        self._combined: tuple[int, Counter[bytes]] | None = None
        self._probe_keys: list[tuple[int, HeavyKey]] = []
        self._partition = None
        if reducers := sink.placement.fixed_reducers:
            self.operation = self.operation.placed(reducers, _loaded(sink.placement.table_path))
        else:
            self._partition = self._partition_function()
        self._bloom_filter, self._hashes_left = _loaded(sink.bloom_filter_path), sink.most_hashes
        self.current = SortBuffer(
            context.buffer_memory, self._sink.spec.descending, self._bloom_filter
        )
        self.spills: list[Spill] = []
        self.files: list[BlockWriter] = []  # of those
        self._digests_spills = sink.digests_records and not sink.spec.takes_tables

    def fill(self, records: Iterator[Any]) -> None:
        rows = None
        if self._sink.digests_records and not self._digests_spills:
            rows = row_digest.RowDigest()
            records = rows.passed(records)
        self.operation.fill(records, self)
        self.spill()
        if rows is not None and self.spills:
            self.spills[-1] = self.spills[-1]._replace(records_digest=rows.total)

    def spill(self, rows: "RowBuffer | None" = None) -> None:
        buffer, context = self.current, self._context
        self.current = SortBuffer(
            context.buffer_memory, self._sink.spec.descending, self._bloom_filter
        )
        (rows or buffer).finish()
        if buffer.records:
            reading_location = context.location
            self._hashes_left -= buffer.positions
            hashes = buffer.hashes() if self._hashes_left >= 0 else None
            self.spills.append(self._write(buffer, rows)._replace(hashes=hashes))
            context.location = reading_location

    def count_combined(self, records: int, heavy_keys: Mapping[bytes, int]) -> None:
        before, heavy = self._combined or (0, Counter())
        heavy.update(heavy_keys)
        self._combined = before + records, Counter(dict(heavy.most_common(2 * PROBE_KEYS)))

    def recounted(self) -> list[Spill]:
        """Returns the spills. If records were folded early, the last spill counts them all."""
        if self._combined is None or not self.spills:
            return self.spills
        records, heavy = self._combined
        label, decode = self.operation.label, self.operation.decode
        assert decode is not None
        prefix = bytes(self._sink.placement.prefix_size)
        spills = [
            spill._replace(
                records=0, heavy_keys=[key for key in spill.heavy_keys if not key.records]
            )
            for spill in self.spills
        ]
        spills[-1].heavy_keys.extend(
            HeavyKey(
                position=(prefix + key)[:INDEXED_SIZE],
                label=label(decode(key)),
                records=count,
                is_placed=False,
            )
            for key, count in heavy.most_common(PROBE_KEYS)
        )
        return [*spills[:-1], spills[-1]._replace(records=records)]

    def _write(self, buffer: SortBuffer, rows: "RowBuffer | None") -> Spill:
        sink, context, operation = self._sink, self._context, self.operation
        by_encoding = sink.placement.table_path is not None
        prefix = sink.placement.prefix
        stream = SortedBuffer(buffer, prefix, self._partition, by_encoding, operation.decode)
        effort = sink.effort if sink.spec.has_contract else None
        if effort is not None:
            stream.sample(effort.sampled_keys)
        if operation.combines:
            expected_cost = cost_of(buffer.positions, buffer.positions, buffer.key_bytes)
        else:
            size = buffer.key_bytes + buffer.value_bytes
            expected_cost = cost_of(buffer.records, buffer.positions, size)
        resolution = sink.resolution_of(len(self.spills))
        seed = context.conditions.seed, len(self.spills)
        writer = RunWriter(context.new_path(sink.folder), expected_cost, resolution, seed)
        if operation.divides_heavy_keys:
            heavy_from = max(_LEAST_HEAVY, stream.heavy_from())
            writer.packer.divide_heavy(heavy_from, max(2, resolution // 16))
        entries: Stream = DigestedStream(stream) if self._digests_spills else stream
        if rows is not None:
            rows.pack(stream, writer.packer, sink.spec.most_records)
        elif operation.combines:
            groups = operation.groups(entries)
            context.location = lambda: key_location(groups)
            operation.combine(writer.packer, context.traced_groups(groups))
        else:
            writer.packer.copy(entries, sink.spec.most_records)
        heavy_keys = [
            HeavyKey(position=position[:INDEXED_SIZE], label=operation.label(key), records=records)
            for records, position, key in stream.heavy_keys()
        ]
        heavy_keys += [key for _, key in self._probe_keys]
        self._probe_keys.clear()
        exact_keys = [key.position for key in heavy_keys] if operation.divides_heavy_keys else []
        run = writer.summary(writer.finish(), exact_keys)
        run = run._replace(file=run.file._replace(side=sink.side))
        total = entries.total if isinstance(entries, DigestedStream) else 0
        sample = effort and key_sample(stream, writer, effort, operation.combines)
        if sample and rows is not None:
            sample = sample._replace(has_order_values=rows.is_ordered)
        self.files.append(writer.file)
        return Spill(
            run=run,
            records=buffer.records,
            heavy_keys=heavy_keys,
            digest=writer.file.digest,
            records_digest=total,
            sample=sample,
        )

    def _partition_function(self) -> Callable[[Any], int | None] | None:
        reducers, function, table_path, _ = self._sink.placement
        if table_path is not None:
            table: dict[bytes, int] = _loaded(table_path)
            return table.get
        if function is None or reducers is None:
            return None
        context, probe_keys = self._context, self._probe_keys
        label, shown_key = self.operation.label, self.operation.shown_key

        def partition(key: Any) -> int:
            context.location = lambda: KeyLocation(key)
            number = checked_partition(context.functions[function], shown_key(key), reducers)
            # Every run keeps the keys with the highest hashes, so runs can be compared on them.
            rank = stable_hash(encoded := encode(key))
            if len(probe_keys) < PROBE_KEYS or rank > probe_keys[0][0]:
                position = (prefix_of(number) + encoded)[:INDEXED_SIZE]
                push = heapq.heappush if len(probe_keys) < PROBE_KEYS else heapq.heapreplace
                push(probe_keys, (rank, HeavyKey(position=position, label=label(key), records=0)))
            return number

        return partition


def _loaded(path: str | None) -> Any:
    if path is None:
        return None
    with storage_errors(path), open(readable(path), "rb") as file:
        return pickle.load(file)
