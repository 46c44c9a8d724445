"""Calls the `parse` of `read_files` on a task's files, and tells errors which file they are at."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import IO, Any

from unskew.errors import InputError, RecordError, storage_errors
from unskew.formats.splits import FileLocation
from unskew.operators.context import TaskContext
from unskew.operators.fault_tolerance import CallLost
from unskew.operators.guards.rejections import Rejection
from unskew.shuffle.spools import packed_blocks
from unskew.shuffle.values import unpack
from unskew.storage.file_streams import open_stream
from unskew.storage.input_files import InputFile

# A file's name, the number of the block's first record in that file, and the packed records.
Block = tuple[str, int, bytes]


def unpacked(blocks: Iterable[Block], context: TaskContext) -> Iterator[Any]:
    for name, first, packed in blocks:
        context.location = partial(FileLocation, name)
        yield from _located(unpack(packed), name, first, context)


def _located(records: Iterable[Any], name: str, first: int, context: TaskContext) -> Iterator[Any]:
    """Keeps `context.location` on a record while the later steps have it, or else on its file."""
    current, is_tracing = None, context.is_tracing
    context.location = lambda: FileLocation(name, current)
    for number, record in enumerate(records, first):
        current = number
        if is_tracing:
            context.leave_trace()
        yield record
        current = None
        if is_tracing:
            context.leave_trace()


class FileParser:
    def __init__(
        self, parse: int | None, step: str, gives_blocks: bool, context: TaskContext
    ) -> None:
        self._context, self._gives_blocks = context, gives_blocks
        self._parse = None if parse is None else context.function(parse)
        self._guard = context.guard.step(step) if step and context.guard else None

    def read(self, files: Iterator[InputFile]) -> Iterator[Iterable[Any]]:
        """The records of each file."""
        context = self._context
        for ordinal, file in enumerate(files):
            context.location = partial(FileLocation, file.name)
            context.leave_trace()
            if self._guard is not None:
                self._guard.seen += 1
            if self._parse is None:
                yield self._content(file)
            elif self._guard is not None:
                blocks = self._guarded(ordinal, file)
                yield blocks if self._gives_blocks else unpacked(blocks, context)
            elif self._gives_blocks:
                yield self._blocks(file)
            else:
                yield _located(self._parsed(file), file.name, 1, context)
        context.location = lambda: None

    def _content(self, file: InputFile) -> list[tuple[str, bytes]]:
        try:
            with open_stream(file) as stream:
                return [(file.name, stream.read())]
        except InputError as error:
            if self._guard is None or not error.blames_file:
                raise
            self._guard.reject(Rejection.of(error), FileLocation(file.name))
            return []

    def _parsed(self, file: InputFile) -> Iterator[Any]:
        assert self._parse is not None
        with open_stream(file) as stream:
            yield from _checked(self._parse(file.name, stream))

    def _blocks(self, file: InputFile) -> Iterator[Block]:
        first = 1
        for packed, count in packed_blocks(self._parsed(file), divisible=self._gives_blocks):
            yield file.name, first, packed
            first += count

    def _guarded(self, ordinal: int, file: InputFile) -> Iterator[Block]:
        """Holds the file's records back until `parse` has ended, so that a failure leaves none."""
        assert self._guard is not None
        folder = os.path.dirname(self._context.spare_path())
        with tempfile.SpooledTemporaryFile(self._context.batch_memory, dir=folder) as held:
            count = self._guard.call(ordinal, file.name, lambda _: self._hold(file, held, folder))
            if isinstance(count, Rejection):
                self._guard.reject(count, FileLocation(file.name))
                return
            with storage_errors(folder):
                held.seek(0)
                for _ in range(count):
                    yield pickle.load(held)

    def _hold(self, file: InputFile, held: IO[bytes], folder: str) -> int:
        """Returns the number of blocks, which replace those of any earlier try."""
        assert self._guard is not None
        held.seek(count := 0)
        try:
            for block in self._blocks(file):
                with storage_errors(folder):
                    pickle.dump(block, held)
                count += 1
        except InputError as error:
            if error.blames_file and self._guard.task.tolerance.rejects:
                raise CallLost(*Rejection.of(error)) from None  # so it is not tried again
            raise
        return count


def _checked(result: Iterable[Any]) -> Iterable[Any]:
    """A record that `parse` returns would silently fall apart into its keys, fields or letters."""
    is_iterable = hasattr(result, "__iter__") or hasattr(result, "__getitem__")
    is_table = hasattr(result, "__arrow_c_stream__") and hasattr(result, "columns")
    is_record = isinstance(result, str | bytes | bytearray | Mapping | tuple)
    if is_table or is_record or not is_iterable:
        raise RecordError(
            f"parse returned a {type(result).__name__}; yield each record, or return a list of them"
        )
    return result
