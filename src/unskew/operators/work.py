"""The kinds of task. Every back end runs one by calling `run`."""

import contextlib
import heapq
from collections import deque
from typing import Any, NamedTuple

from unskew.errors import InputError, StorageError, storage_errors
from unskew.formats.lines import TextFormat, read_blocks
from unskew.formats.listing import InputFile
from unskew.formats.splits import Piece, whole
from unskew.operators.context import TaskContext
from unskew.operators.reducing import Span, Stitch
from unskew.operators.sinks import Sink
from unskew.operators.sources import Sample, SpoolSplit, TextSplit
from unskew.shuffle.spans import merge_runs, narrowed
from unskew.shuffle.stream import Groups

_SMALLEST_PIECE = 1 << 12

Source = TextSplit | SpoolSplit | Sample | Span | Stitch


class Outcome(NamedTuple):
    read: Any  # the source's summary
    written: Any  # what the sink returned


class Pipeline(NamedTuple):
    """A source's records, through row operations, into a sink."""

    source: Source
    rows: tuple[int, ...]
    sink: Sink

    def run(self, context: TaskContext) -> Outcome:
        try:
            reading = context.reading = self.source.open(context)
            records = reading.records
            for row in self.rows:
                records = context.functions[row].apply(records, context.instances)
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
        runs = narrowed(
            self.span.runs, context.merge_memory, lambda: context.new_path(self.span.folder)
        )
        groups = Groups(merge_runs(runs, self.span.prefix_size))
        largest = heapq.nlargest(self.most_keys, groups.sizes())
        return {key: records for records, key in largest}

    def __str__(self) -> str:
        return f"a rehearsal of {self.span}"


class Unpack(NamedTuple):
    """Writes out a file that cannot be entered midway, announcing each piece as it is ready."""

    file: InputFile
    form: TextFormat
    folder: str
    largest_piece: int
    workers: int

    def run(self, context: TaskContext) -> None:
        path, start, stop = "", 0, 0
        for offset, block in read_blocks(whole(self.file), self.form):
            at = 0
            while at < len(block):
                if not path:
                    path, start = context.new_path(self.folder), offset + at
                # The total is not known, so pieces grow with what has been seen.
                size = min(self.largest_piece, max(_SMALLEST_PIECE, start // self.workers // 2))
                newline = block.find(b"\n", max(at, start + size - offset - 1))
                end = newline + 1 or len(block)
                with storage_errors(path), open(path, "ab") as piece:
                    piece.write(memoryview(block)[at:end])
                at, stop = end, offset + end
                if stop - start >= size:
                    context.announce(Piece(self.file, start, stop, path, start))
                    path = ""
        if path:
            context.announce(Piece(self.file, start, stop, path, start))

    def __str__(self) -> str:
        return f"the unpacking of {self.file.name!r}"


class Close(NamedTuple):
    def run(self, context: TaskContext) -> None:
        context.instances.close()

    def __str__(self) -> str:
        return "the closing of the job's classes"


Work = Pipeline | Rehearsal | Unpack | Close
