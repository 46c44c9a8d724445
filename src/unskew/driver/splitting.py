"""Cuts a stage's input into splits, such that each worker gets about the same."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from unskew.driver.lazy_imports import tables
from unskew.errors import ConfigError
from unskew.formats.splits import MOST_SPLITS, divided, make_splits, whole
from unskew.operators.read_files import ReadWholeFiles
from unskew.operators.reads import ReadFileTasks, ReadText
from unskew.operators.whole_tasks import FileSplit
from unskew.shuffle.spools import Spool
from unskew.storage.input_files import InputFile
from unskew.worker.splits import SpoolSplit, TextSplit, UnsplittableText
from unskew.worker.table_splits import TableSource, UnsplittableTable
from unskew.worker.whole_files import WholeFile, WholeFiles

if TYPE_CHECKING:
    from unskew.formats.arrow.inputs import TableInput

# Each task costs the driver some time, so splits grow rather than be more than so many.
_USUAL_SPLIT, _LARGEST_SPLIT, _MANY_SPLITS = 256 << 20, 1 << 30, 50_000
_SMALLEST_TEXT_SPLIT = 256
# Where nothing is stolen, a worker's share is cut further if it is below this: what a record costs
# is not known, and a few more tasks are cheap. Otherwise fewer splits let a combiner do more.
_SMALL_SHARE = 16 << 20
# Tasks that cannot be cut are balanced by their number.
_WHOLE_TASK_WAVES, _LARGEST_WHOLE_TASK = 2, 128 << 20
# Spooling costs more than a file that is only a little over a worker's share.
_LARGE_FILE_SHARES = 1.5


class Splitter:
    """Sizes the splits of one phase, whose inputs weigh `total` bytes."""

    def __init__(self, total: float, workers: int, split_size: int | None, steals: bool) -> None:
        self._total, self._workers = total, workers
        share = total / workers
        largest = min(_LARGEST_SPLIT, max(_USUAL_SPLIT, total / _MANY_SPLITS))
        waves = 4 if share < _SMALL_SHARE and not steals else math.ceil(share / largest)
        self._is_chosen = split_size is not None
        self._size = split_size or max(1, math.ceil(share / max(1, waves)))
        if total / self._size > MOST_SPLITS:
            raise ConfigError(
                f"a split_size of {self._size:,} bytes gives over {MOST_SPLITS:,} splits; raise it"
            )

    def of_spools(
        self, spools: Iterable[Spool], is_table: bool, is_items: bool = False
    ) -> Sequence[SpoolSplit | TableSource]:
        if is_table:
            return tables.spool_splits(spools, self._size, is_items)
        return [SpoolSplit(part, is_items) for spool in spools for part in spool.split(self._size)]

    def of_table(
        self, files: "TableInput", may_unpack: bool, step: str
    ) -> list[TableSource | UnsplittableTable]:
        size = self._size if self._is_chosen else max(_SMALLEST_TEXT_SPLIT, self._size)
        largest_whole = self._total / self._workers if may_unpack else math.inf
        return tables.file_splits(files, size, largest_whole, step)

    def of_tasks(self, read: ReadFileTasks) -> list[FileSplit]:
        ranges, smallest = read.ranges, read.smallest_split
        if smallest is not None:
            size = self._size if self._is_chosen else max(smallest, self._whole_task_size())
            ranges = divided(ranges, size, read.form.can_seek)
        return [FileSplit(file_range, read.form) for file_range in ranges]

    def _whole_task_size(self) -> int:
        share = self._total / self._workers
        return math.ceil(share / max(_WHOLE_TASK_WAVES, math.ceil(share / _LARGEST_WHOLE_TASK)))

    def of_files(self, read: ReadWholeFiles) -> list[WholeFiles]:
        """A file joins the split that has room for most of it."""
        splits: list[list[WholeFile]] = []
        filled = 0.0
        for each in map(WholeFile, read.files):
            if not splits or filled + each.cost / 2 > self._size:
                splits.append([])
                filled = 0
            splits[-1].append(each)
            filled += each.cost
        return [WholeFiles(files, next(iter(read.functions), None), read.step) for files in splits]

    def has_large_file(self, read: ReadWholeFiles) -> bool:
        """Whether the worker that got it would go on long after the others."""
        largest = max((WholeFile(file).cost for file in read.files), default=0)
        return largest * self._workers > _LARGE_FILE_SHARES * self._total

    def of_text(self, text: ReadText, may_unpack: bool) -> list[TextSplit | UnsplittableText]:
        size = self._size if self._is_chosen else max(_SMALLEST_TEXT_SPLIT, self._size)
        sources: list[TextSplit | UnsplittableText] = []
        plain: list[InputFile] = []

        def split_plain() -> None:
            splits = make_splits(plain, size, text.form.can_seek)
            sources.extend(TextSplit(ranges, text.form, text.shape, text.step) for ranges in splits)
            plain.clear()

        for file in text.files:
            is_too_much = whole(file).cost * self._workers > self._total
            if may_unpack and is_too_much and not text.form.can_seek(file):
                split_plain()
                sources.append(UnsplittableText(file, text.form, text.shape, text.step))
            else:
                plain.append(file)
        split_plain()
        return sources
