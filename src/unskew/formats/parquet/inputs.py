"""Parquet files as a table's input, in splits that are ranges of rows.

Arrow can start only at a row group, so a split that starts inside one decodes the rows before it
and drops them. Every split also reads its files' footers. Splits are therefore never so small that
this repeated work outgrows the rest.
"""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cache
from itertools import accumulate
from math import ceil
from typing import Self

import pyarrow as pa

from unskew.errors import ConfigError
from unskew.formats.arrow.column_bounds import BoundsByColumn, ColumnBounds
from unskew.formats.arrow.partition_folders import FolderValues, parsed
from unskew.formats.parquet.layout import (
    ConstantColumn,
    ParquetLayout,
    Source,
    StoredColumn,
    declared_layouts,
    lay_out,
)
from unskew.formats.parquet.reader import ParquetSplit, RowRange
from unskew.frozen import frozen
from unskew.storage.input_files import InputFile

_CHEAP_GROUP_BYTES = 1 << 18  # decoding this takes less than starting a task does
_CHEAP_FOOTER_BYTES = 1 << 16
_MOST_SHARES = 32
_CONSTANT_BYTES = 8


@frozen()
class ParquetInput:
    schema: pa.Schema
    layouts: Sequence[ParquetLayout]
    folder_columns: Mapping[str, bool]

    @property
    def cost(self) -> float:
        return sum(self._all_rows(each).row_bytes * _kept_rows(each) for each in self.layouts)

    def only(self, columns: Sequence[str]) -> Self:
        return replace(self, schema=pa.schema(f for f in self.schema if f.name in columns))

    def without(self, names: Container[str]) -> Self:
        return replace(self, layouts=[each for each in self.layouts if each.file.name not in names])

    def group_extents(self, columns: Collection[str]) -> list[BoundsByColumn]:
        """For each row group of each file."""

        @cache
        def constant(name: str, text: str | None) -> ColumnBounds:
            return ColumnBounds((parsed(text, self.schema.field(name).type),))

        groups: list[BoundsByColumn] = []
        for layout in self.layouts:
            in_file: list[dict[str, ColumnBounds]] = [{} for _ in layout.group_rows]
            for name in columns:
                source, extents = layout.sources.get(name), list[ColumnBounds | None]()
                if source is None or isinstance(source, ConstantColumn):
                    extents = [constant(name, source.text if source else None)] * len(in_file)
                elif isinstance(source, StoredColumn) and source.statistics is not None:
                    extents = source.statistics.extents(self.schema.field(name))
                for group, extent in zip(in_file, extents, strict=False):
                    if extent is not None:
                        group[name] = extent
            groups += in_file
        return groups

    def with_groups(self, are_kept: Iterable[bool]) -> Self:
        """The flags are in the order of `group_extents`. The statistics have done their work."""
        flags, layouts = iter(are_kept), []
        for layout in self.layouts:
            skipped = frozenset(at for at in range(len(layout.group_rows)) if not next(flags))
            if not skipped or len(skipped) < len(layout.group_rows):
                sources = {name: _bare(source) for name, source in layout.sources.items()}
                layouts.append(layout._replace(sources=sources, skipped_groups=skipped))
        return replace(self, layouts=layouts)

    def splits(self, size: int, largest_whole: float) -> list[ParquetSplit]:
        splits: list[list[RowRange]] = []
        filled, before = 0.0, 0
        for layout in self.layouts:
            rows = self._all_rows(layout)._replace(rows_before=before)
            before += rows.stop
            is_cheap = layout.footer_bytes <= _CHEAP_FOOTER_BYTES
            full = size if is_cheap else max(size, layout.footer_bytes)
            for start, stop in _shares(layout, rows.row_bytes, size, largest_whole):
                cost = (stop - start) * rows.row_bytes
                if not splits or filled + cost / 2 > full:
                    splits.append([])
                    filled = 0
                if start and splits[-1] and _ends_at(splits[-1][-1], rows, start):
                    start = splits[-1].pop().start
                splits[-1].append(rows._replace(start=start, stop=stop))
                filled += cost
        return [ParquetSplit(self.schema, tuple(ranges)) for ranges in splits]

    def _all_rows(self, layout: ParquetLayout) -> RowRange:
        sources = [layout.sources.get(name) for name in self.schema.names]
        row_bytes = sum(
            s.row_bytes if isinstance(s, StoredColumn) else _CONSTANT_BYTES for s in sources
        )
        plain = tuple(s.name if isinstance(s, StoredColumn) else s for s in sources)
        starts = 0, *accumulate(layout.group_rows)
        return RowRange(layout.file, plain, max(1, row_bytes), starts, 0, starts[-1])


def open_parquet(
    files: list[InputFile],
    is_lenient: bool = False,
    *,
    columns: Sequence[str] | None = None,
    include_path: bool = False,
    filtered: Set[str] = frozenset(),
) -> ParquetInput:
    """Reads the footers, and no rows. `columns` also gives their order. No row is bad alone."""
    if columns is not None:
        columns = [columns] if isinstance(columns, str) else list(columns)
        if not (columns or include_path) or not all(isinstance(name, str) for name in columns):
            raise ConfigError(f"columns is {columns!r:.80}; give a list of one or more names")
    return ParquetInput(*lay_out(files, columns, include_path, filtered))


def open_declared(
    files: list[InputFile],
    is_lenient: bool,
    *,
    schema: pa.Schema,
    constants: Mapping[str, FolderValues],
    filtered: Set[str],
) -> ParquetInput:
    """For a table whose log gives its schema, and by each file's name its partition's values."""
    return ParquetInput(schema, declared_layouts(files, schema, constants, filtered), {})


def _kept_rows(layout: ParquetLayout) -> int:
    return sum(layout.group_rows) - sum(layout.group_rows[at] for at in layout.skipped_groups)


def _bare(source: Source) -> Source:
    return source._replace(statistics=None) if isinstance(source, StoredColumn) else source


def _ends_at(last: RowRange, rows: RowRange, row: int) -> bool:
    """Skipped row groups may lie between them, or the start of another file."""
    return last.rows_before == rows.rows_before and last.stop == row


def _shares(
    layout: ParquetLayout, row_bytes: float, size: int, largest_whole: float
) -> Iterator[tuple[int, int]]:
    """The row groups that are read, or equal shares of them."""
    starts = accumulate(layout.group_rows, initial=0)
    for number, (rows, start) in enumerate(zip(layout.group_rows, starts, strict=False)):
        if not rows or number in layout.skipped_groups:
            continue
        cost = rows * row_bytes
        shares = min(rows, max(1, round(cost / size)))
        if cost > _CHEAP_GROUP_BYTES:
            # Only as far as it takes to give every worker some.
            shares = min(shares, _MOST_SHARES, max(1, ceil(cost / max(1, largest_whole))))
        for share in range(shares):
            yield start + rows * share // shares, start + rows * (share + 1) // shares
