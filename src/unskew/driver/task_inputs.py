"""Feeds: the splits and spans whose records, in turn, make up a data set."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from unskew.errors import ConfigError
from unskew.formats.splits import MOST_SPLITS, divided, make_splits, whole
from unskew.operators.reader import Source
from unskew.operators.recipes import MapOperator
from unskew.operators.whole_tasks import FileSplit
from unskew.plan.logical import FileTasks, Text
from unskew.reporting.steps import StepLog
from unskew.shuffle.spools import Spool
from unskew.storage.input_files import InputFile
from unskew.worker.splits import PackedText, SpoolSplit, TextSplit
from unskew.worker.table_splits import PackedTable, TableSource
from unskew.worker.tasks import Packed

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.formats.arrow.inputs import TableInput

_LARGEST_SPLIT = 256 << 20
_SMALLEST_TEXT_SPLIT = 256
# Where nothing is stolen, a worker's share is cut further if it is below this: what a record costs
# is not known, and a few more tasks are cheap. Otherwise fewer splits let a combiner do more.
_SMALL_SHARE = 16 << 20
# Tasks that cannot be cut are balanced by their number.
_WHOLE_TASK_WAVES, _LARGEST_WHOLE_TASK = 2, 128 << 20


class TaskInput(NamedTuple):
    source: Source | Packed
    rows: tuple[MapOperator, ...] = ()
    worker: int | None = None
    # The step whose span this is.
    step: StepLog | None = None
    # Scratch that can go once the task_input has been read.
    folder: str | None = None
    is_one_key: bool = False
    home: int | None = None  # the node that it should run on
    side: int = 0  # of the join that it feeds
    is_whole: bool = False  # so it is never cut


class Flow(NamedTuple):
    """Feeds that give records or, if there is a schema, the pieces of a table."""

    task_inputs: list[TaskInput]
    schema: "pa.Schema | None" = None
    # Or else the pieces' schemas are yet to be seen, and `schema` is for when there are none.
    is_settled: bool = True

    @property
    def phase(self) -> str:
        return "reduce" if any(task_input.step for task_input in self.task_inputs) else "map"

    def then(
        self, row: MapOperator, schema: "pa.Schema | None" = None, is_settled: bool = True
    ) -> "Flow":
        task_inputs = [
            task_input._replace(rows=(*task_input.rows, row)) for task_input in self.task_inputs
        ]
        return Flow(task_inputs, schema, is_settled)


class Splitter:
    """Sizes the splits of one phase, whose inputs weigh `total` bytes."""

    def __init__(self, total: float, workers: int, split_size: int | None, steals: bool) -> None:
        self._total, self._workers = total, workers
        share = total / workers
        waves = 4 if share < _SMALL_SHARE and not steals else math.ceil(share / _LARGEST_SPLIT)
        self._is_chosen = split_size is not None
        self._size = split_size or max(1, math.ceil(share / max(1, waves)))
        if total / self._size > MOST_SPLITS:
            raise ConfigError(
                f"a split_size of {self._size:,} bytes gives over {MOST_SPLITS:,} splits; raise it"
            )

    def of_spools(
        self, spools: Iterable[Spool], is_table: bool, is_items: bool = False
    ) -> Sequence[SpoolSplit | TableSource]:
        if not is_table:
            return [
                SpoolSplit(own, is_items) for spool in spools for own in spool.split(self._size)
            ]
        from unskew.shuffle.tables.spools import split_rows

        splits = (own for spool in spools for own in split_rows(spool, self._size, is_items))
        return list(map(TableSource, splits))

    def of_table(self, files: "TableInput", may_unpack: bool) -> list[TableSource | PackedTable]:
        from unskew.formats.arrow.inputs import Undivided

        size = self._size if self._is_chosen else max(_SMALLEST_TEXT_SPLIT, self._size)
        splits = files.splits(size, self._total / self._workers if may_unpack else math.inf)
        return [PackedTable(s) if isinstance(s, Undivided) else TableSource(s) for s in splits]

    def of_tasks(self, tasks: FileTasks) -> list[FileSplit]:
        pieces, form, smallest = tasks
        if smallest is not None:
            size = self._size if self._is_chosen else max(smallest, self._whole_task_size())
            pieces = divided(pieces, size, form.can_seek)
        return [FileSplit(piece, form) for piece in pieces]

    def _whole_task_size(self) -> int:
        share = self._total / self._workers
        return math.ceil(share / max(_WHOLE_TASK_WAVES, math.ceil(share / _LARGEST_WHOLE_TASK)))

    def of_text(
        self, text: Text, files: Sequence[InputFile], may_unpack: bool
    ) -> list[TextSplit | PackedText]:
        size = self._size if self._is_chosen else max(_SMALLEST_TEXT_SPLIT, self._size)
        sources: list[TextSplit | PackedText] = []
        plain: list[InputFile] = []

        def split_plain() -> None:
            splits = make_splits(plain, size, text.form.can_seek)
            sources.extend(TextSplit(pieces, text.form, text.shape) for pieces in splits)
            plain.clear()

        for file in files:
            is_too_much = whole(file).weight * self._workers > self._total
            if may_unpack and is_too_much and not text.form.can_seek(file):
                split_plain()
                sources.append(PackedText(file, text.form, text.shape))
            else:
                plain.append(file)
        split_plain()
        return sources
