"""Judges pieces of a table, such as folders or row groups, by the extents of their columns.

A piece is needed if the filters may keep one of its rows, or may fail on one that reaches them.
Each term of a filter is judged alone. On single values it is evaluated, just as a task would
evaluate it. On a range, Arrow simplifies it. Arrow is never told of nulls or NaN in a range, since
it then draws wrong conclusions: they are tried as single values.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import dataset, fs

from unskew.formats.arrow.column_bounds import BoundsByColumn
from unskew.formats.arrow.column_names import match_name
from unskew.operators.base import PushedFilter
from unskew.operators.expression_parts import Connective, Term, postfix
from unskew.operators.expressions import FAILURES, evaluated

Flags = NDArray[np.bool_]
_Bounds = tuple[pa.Scalar, pa.Scalar]


class Conditions:
    def __init__(self, filters: Sequence[PushedFilter]) -> None:
        self._filters = [(list(postfix(each.expression)), each.sources) for each in filters]
        # The read's columns that they look at, as the user spelled them.
        self.names = {source for each in filters for source in each.sources.values()}

    def columns_among(self, columns: Sequence[str]) -> dict[str, str]:
        """The column that each of `names` stands for, if it stands for any of these."""
        found = {name: match_name(name, columns) for name in self.names}
        return {name: column for name, column in found.items() if column is not None}

    def suits(self, name: str, kind: pa.DataType) -> bool:
        """Whether the terms that look at that column alone can be evaluated on this type."""
        try:
            for parts, sources in self._filters:
                for term in parts:
                    if isinstance(term, Term) and list(map(sources.get, term.columns)) == [name]:
                        evaluated([term.expression], pa.table([pa.nulls(0, kind)], term.columns))
        except FAILURES:
            return False
        return True

    def needed(self, pieces: Sequence[BoundsByColumn], columns: Mapping[str, str]) -> list[bool]:
        """`columns` is as from `columns_among`."""
        may_reach, may_fail = np.ones(len(pieces), bool), np.zeros(len(pieces), bool)
        for parts, sources in self._filters:
            results: list[Flags] = []
            for part in parts:
                if isinstance(part, Connective):
                    second, first = results.pop(), results.pop()
                    results.append(first & second if part.needs_both else first | second)
                else:
                    found = [
                        columns.get(sources[n]) if n in sources else None for n in part.columns
                    ]
                    may_hold, fails = _judged(part, found, pieces)
                    results.append(may_hold)
                    may_fail |= may_reach & fails
            may_reach &= results.pop()
        return list(map(bool, may_reach | may_fail))


def _judged(
    term: Term, columns: Sequence[str | None], pieces: Sequence[BoundsByColumn]
) -> tuple[Flags, Flags]:
    """For each piece, whether the term may be true for a row, and whether it may fail on one."""
    may_hold, may_fail = np.ones(len(pieces), bool), np.full(len(pieces), term.may_fail)
    if not (names := [column for column in columns if column is not None]) or None in columns:
        return may_hold, may_fail
    # Arrow takes a constant NaN for the greatest number.
    knows_ranges = len(names) == 1 and not (term.may_fail or term.has_nan)
    rows: list[tuple[pa.Scalar, ...]] = []
    judged, owners, ranges = list[int](), list[int](), dict[int, _Bounds]()
    for at, extents in enumerate(
        zip(*([piece.get(n) for piece in pieces] for n in names), strict=True)
    ):
        values = []
        for extent in extents:
            if extent is None or (extent.bounds and not knows_ranges):
                break
            if extent.bounds:
                ranges[at] = extent.bounds
            # A cast that fails within a range, as of an integer to a float, fails at an end too.
            values.append((*extent.values, *(extent.bounds or ())))
        else:
            judged.append(at)
            rows += product(*values)
            owners += [at] * (len(rows) - len(owners))
    may_hold[judged] = may_fail[judged] = False
    if rows:
        arrays = [pa.array(column, column[0].type) for column in zip(*rows, strict=True)]
        holds, fails = _on_rows(term.expression, pa.table(arrays, term.columns))
        may_hold[np.array(owners)[holds]] = may_fail[np.array(owners)[fails]] = True
    if ranges:
        may_hold[_satisfiable(term, ranges)] = True
    return may_hold, may_fail


def _on_rows(expression: pc.Expression, rows: pa.Table) -> tuple[Flags, Flags]:
    """Whether it is true for each row, and whether it fails."""
    with suppress(*FAILURES):
        [results] = evaluated([expression], rows)
        flags = results.cast(pa.bool_()).fill_null(False).to_numpy()
        return flags, np.zeros(len(rows), bool)
    if len(rows) > 1:
        with suppress(*FAILURES):
            evaluated([expression], rows[:0])  # which fails if the types are at fault
            halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            holds, fails = zip(*(_on_rows(expression, half) for half in halves), strict=True)
            return np.concatenate(holds), np.concatenate(fails)
    return np.ones(len(rows), bool), np.ones(len(rows), bool)


def _satisfiable(term: Term, ranges: Mapping[int, _Bounds]) -> list[int]:
    """Arrow simplifies only to choose among a data set's files, so each range poses as a file."""
    [name] = term.columns
    column, bounds = pc.field(name), list(ranges.values())
    if any(_may_round(given, bounds[0][0].type) for given in term.set_types):
        return list(ranges)
    try:
        files = dataset.FileSystemDataset.from_paths(
            list(map(str, ranges)),
            pa.schema([(name, bounds[0][0].type)]),
            dataset.ParquetFileFormat(),
            fs.LocalFileSystem(),
            [(column >= low) & (column <= high) for low, high in bounds],
        )
        return [int(fragment.path) for fragment in files.get_fragments(term.expression)]
    except FAILURES:
        return list(ranges)


def _may_round(given: pa.DataType, kind: pa.DataType) -> bool:
    """On rows, `isin` casts its values to the column's type. On a range, it compares them as given.

    So only on rows does 0.1 find a float32, or noon find a date.
    """
    if pa.types.is_timestamp(given):
        return not pa.types.is_timestamp(kind)
    return not given.equals(kind) and any(map(pa.types.is_floating, (given, kind)))
