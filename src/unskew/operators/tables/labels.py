"""What becomes of the labels of pandas' frames and Series: columns, a row, or nothing."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from unskew.errors import RecordError
from unskew.operators.tables.cells import is_of
from unskew.operators.tables.frames import require_distinct

VALUE, INDEX = "value", "index"
_TIMES = ("date", "datetime", "datetime64", "period", "interval")


class Labelled(NamedTuple):
    """Columns by name, and the levels of their index that are data."""

    named_levels: dict[str, Any]
    unnamed_levels: dict[str, Any]
    columns: dict[str, Any]

    def all_columns(self) -> dict[str, Any]:
        return self.named_levels | self.unnamed_levels | self.columns


def text_labels(pairs: Any) -> dict[str, Any]:
    listed = [(str(label), value) for label, value in pairs]
    require_distinct([name for name, _ in listed])
    return dict(listed)


def labels_of(index: Any) -> list[Any]:
    """As `tolist` gives them, which is slow for the texts that pandas keeps in Arrow."""
    if getattr(index.dtype, "storage", None) == "pyarrow" and index.inferred_type == "string":
        texts = index.array.__arrow_array__()
        if not texts.null_count:
            return list(texts.to_pylist())
    return list(index.tolist())


def of_frame(frame: Any) -> Labelled:
    return _with_index(frame.index, text_labels(frame.items()))


def is_row(series: Any) -> bool:
    """Whether a Series stands for one row, whose columns its labels name."""
    index = series.index
    if index.name is None and index.inferred_type == "string":  # the usual case
        return bool(len(index))
    if any(name is not None for name in index.names) or not len(index):
        return False
    kinds = list(map(_kind_of_labels, _levels(index)))
    return not any(kind in _TIMES for kind in kinds) and set(kinds) != {"integer"}


def of_series(series: Any, keys: Sequence[str]) -> Labelled:
    """A count by label is often named after the column that was counted, which may be the key."""
    levels = {str(name) for name in series.index.names if name is not None}
    taken = levels | set(keys) if levels else set()
    choices = [VALUE if series.name is None else str(series.name), VALUE, f"{VALUE}_2"]
    name = next((choice for choice in choices if choice not in taken), choices[0])
    return _with_index(series.index, {name: series})


def of_dict(columns: dict[str, Any], series: Mapping[str, Any]) -> Labelled:
    """The `series` among the columns are lined up by label, and the others go by position."""
    index, *others = (column.index for column in series.values())
    if not all(index.identical(other) for other in others):
        try:
            frame = sys.modules["pandas"].DataFrame(series)
        except (ValueError, TypeError) as error:
            raise RecordError(
                f"the Series {', '.join(map(repr, series))} cannot be lined up by their labels "
                f"({error}); give them one index, or use `to_numpy()` to line them up by position"
            ) from None
        index, columns = frame.index, columns | dict(frame.items())
    return _with_index(index, columns)


def _with_index(index: Any, columns: dict[str, Any]) -> Labelled:
    labelled = Labelled({}, {}, columns)
    if index.name is None and is_of(index, "pandas", "RangeIndex"):
        return labelled
    levels = _levels(index)
    unnamed = [
        (depth, level)
        for depth, level in enumerate(levels)
        if level.name is None and _kind_of_labels(level) not in ("integer", "empty")
    ]
    for level in (level for level in levels if level.name is not None):
        if (name := str(level.name)) not in (known := labelled.named_levels | columns):
            labelled.named_levels[name] = level
        elif not _repeats(level, known[name]):
            raise RecordError(
                f"a frame has both an index and a column named {name!r}, with different values; "
                "rename one, or drop the index with `reset_index(drop=True)`"
            )
    for depth, level in unnamed:
        taken = labelled.all_columns()
        names = ([INDEX] if len(unnamed) == 1 else []) + [f"level_{depth}"]
        name = next((name for name in names if name not in taken), names[-1])
        require_distinct([*taken, name])
        labelled.unnamed_levels[name] = level
    return labelled


def _levels(index: Any) -> list[Any]:
    return [index.get_level_values(depth) for depth in range(index.nlevels)]


def _kind_of_labels(level: Any) -> str:
    if is_of(level, "pandas", "CategoricalIndex"):
        level = level.categories
    return str(level.inferred_type)


def _repeats(level: Any, column: Any) -> bool:
    pandas = sys.modules["pandas"]
    if not pandas.api.types.is_list_like(column):
        return bool((level == column).all())
    return bool(level.astype(object).equals(pandas.Index(column).astype(object)))
