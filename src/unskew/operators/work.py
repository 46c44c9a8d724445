"""The kinds of task. Every back end runs one by calling `run`."""

import contextlib
import heapq
from collections import deque
from functools import partial
from typing import Any, NamedTuple

from unskew.errors import InputError, StorageError
from unskew.operators.context import TaskContext
from unskew.operators.recipes import Row
from unskew.operators.reducing import Span, Stitch
from unskew.operators.sinks import Sink
from unskew.operators.sources import PackedText, Sample, SpoolSplit, TextSplit
from unskew.operators.table_sources import PackedTable, TableSource
from unskew.shuffle.spans import merge_runs, narrowed
from unskew.shuffle.stream import Groups

Split = TextSplit | SpoolSplit | TableSource
Source = Split | Sample | Span | Stitch
Packed = PackedText | PackedTable


class Outcome(NamedTuple):
    read: Any  # the source's summary
    written: Any  # what the sink returned


class Pipeline(NamedTuple):
    """A source's records, through row operations, into a sink."""

    source: Source
    rows: tuple[Row, ...]
    sink: Sink

    def run(self, context: TaskContext) -> Outcome:
        context.source_cost = self.source.cost
        try:
            reading = context.reading = self.source.open(context)
            records = reading.records
            for row in self.rows:
                records = row.apply(records, context)
            written = self.sink.drain(records, context)
        except (InputError, StorageError):
            raise
        except Exception:
            if isinstance(self.source, Sample):
                # The job itself will meet the error, if it is a real one.
                return Outcome((0, 0), [])
            raise
        return Outcome(reading.summary(), written)

    def __str__(self) -> str:
        return str(self.source)


class Rehearsal(NamedTuple):
    """Reduces a span of the sample for nothing but its speed; returns its largest clusters."""

    span: Span
    most_keys: int

    def run(self, context: TaskContext) -> dict[bytes, int]:
        reading = context.reading = self.span.open(context)
        with contextlib.suppress(Exception):
            deque(reading.records, maxlen=0)
        context.measured_s = context.clock_s()
        runs = self.span.runs + (self.span.partners.runs if self.span.partners else [])
        new_path = partial(context.new_path, self.span.folder)
        merged = merge_runs(narrowed(runs, context.merge_memory, new_path), self.span.prefix_size)
        groups = Groups(merged)
        largest = heapq.nlargest(self.most_keys, groups.sizes())
        return {key: records for records, key in largest}

    def __str__(self) -> str:
        return f"a rehearsal of {self.span}"


class Unpack(NamedTuple):
    """Goes through a file that cannot be entered midway, announcing each split with its number."""

    packed: Packed
    folder: str
    largest_piece: int
    workers: int

    def run(self, context: TaskContext) -> None:
        new_path = partial(context.new_path, self.folder)
        for numbered in enumerate(self.packed.divide(new_path, self.largest_piece, self.workers)):
            context.announce(numbered)

    def __str__(self) -> str:
        return f"the unpacking of {self.packed}"


class Close(NamedTuple):
    def run(self, context: TaskContext) -> None:
        context.instances.close()

    def __str__(self) -> str:
        return "the closing of the job's classes"


Work = Pipeline | Rehearsal | Unpack | Close
