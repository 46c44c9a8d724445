"""Chooses the `column=value` folders that a read lists.

Only the files can say whether such a folder gives a column, and of which type. So the first
listing goes by a guess. Once its files are open, `revise` checks that every skipped folder may
stay skipped, and otherwise there is another listing.

A type that is inferred from names must be the one that all the folders would give. If a skipped
folder's name would change it, that folder is listed too, since an empty one has no say.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from posixpath import dirname
from typing import NamedTuple

import pyarrow as pa
from pyarrow import types

from unskew.formats.arrow.column_bounds import BoundsByColumn, ColumnBounds
from unskew.formats.arrow.partition_folders import (
    FolderValues,
    inferred_type,
    parsed_all,
    values_of,
)
from unskew.formats.arrow.schemas import is_text
from unskew.operators.pushdown.conditions import Conditions
from unskew.storage.folder_pruning import FoundFolder
from unskew.storage.input_files import InputFile

# The types that a file's note or `types` may give to names from which another would be inferred.
_OTHER_GUESSES = (pa.string(), pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
# Text that may be spelled otherwise in a file: a formula, which may be escaped, or a timestamp.
_RESPELLED = re.compile(r"\W|$|\d+-\d+-\d+ ")


class FolderColumn(NamedTuple):
    kind: pa.DataType
    is_inferred: bool = False  # from the folders' names, or from values that are spelled so
    # Whether it is read from CSV or JSON Lines parts, which unskew put in folders by it.
    is_copy: bool = False

    def extents(self, texts: Collection[str | None]) -> dict[str | None, ColumnBounds]:
        """A text that tells nothing is left out."""
        if not self.is_copy:
            return {
                text: ColumnBounds((value,)) for text, value in parsed_all(texts, self.kind).items()
            }
        if is_text(self.kind):
            texts = [text for text in texts if text is not None and not _RESPELLED.match(text)]
        elif not (types.is_integer(self.kind) or self.kind in (pa.date32(), pa.bool_())):
            return {}
        # The reader may take any spelling for a missing value, and a missing value for text.
        null = pa.nulls(1, self.kind)[0]
        found = parsed_all([text for text in texts if text is not None], self.kind)
        return {text: ColumnBounds((value, null)) for text, value in found.items()}


# The column that each of the filters' names stands for, and what folders give of them.
_Assumption = tuple[Mapping[str, str], Mapping[str, FolderColumn]]


def folder_extents(
    folders: Sequence[FolderValues], columns: Mapping[str, FolderColumn]
) -> list[BoundsByColumn]:
    pieces: list[dict[str, ColumnBounds]] = [{} for _ in folders]
    for key, column in columns.items():
        extents = column.extents({values[key] for values in folders if key in values})
        for piece, values in zip(pieces, folders, strict=True):
            if key in values and values[key] in extents:
                piece[key] = extents[values[key]]
    return list(pieces)


class FolderChoice:
    """The `FolderFilter` of all the listings of one read."""

    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions
        # What the files have told: the filters' columns, and those of them that folders give.
        self._names: Mapping[str, str] | None = None
        self._columns: Mapping[str, FolderColumn] = {}
        self.skipped: dict[str, FolderValues] = {}  # by the last listing
        self._assumptions: list[_Assumption] = []  # that it went by
        self._surveyed: set[str] = set()  # no folder is skipped above those for these columns
        self._witnesses: list[str] = []  # the folders that are listed only for a type's sake

    def wanted(self, folders: Sequence[FoundFolder]) -> list[bool]:
        found = [values_of(folder.steps) for folder in folders]
        if not any(found):
            return [True] * len(folders)
        names, columns = self._guess(found) if self._names is None else (self._names, self._columns)
        self._assumptions.append((names, columns))
        flags = self._conditions.needed(folder_extents(found, columns), names)
        for at, (folder, values) in enumerate(zip(folders, found, strict=True)):
            flags[at] = flags[at] or not self._may_skip(folder.name, values)
            if not flags[at]:
                self.skipped[folder.name] = values
        return flags

    def may_skip_inside(self, folder: FoundFolder) -> bool:
        keys = list(values_of(folder.steps))
        if self._names is None:
            return len(self._conditions.columns_among(keys)) < len(self._conditions.names)
        return not (self._surveyed | self._columns.keys()) <= set(keys)

    def forget_listed(self, files: Iterable[InputFile]) -> None:
        """A pattern that would have given no file was listed whole after all."""
        for folder in {dirname(file.name) for file in files}:
            while folder != dirname(folder):
                self.skipped.pop(folder, None)
                folder = dirname(folder)

    def revise(
        self,
        names: Mapping[str, str],
        columns: Mapping[str, FolderColumn],
        listed: Sequence[FolderValues],
    ) -> bool:
        """Returns whether to list again. `columns` has those that folders give and the job uses."""
        self._names = names
        self._columns = {key: columns[key] for key in names.values() if key in columns}
        is_short = False
        for key, column in columns.items():
            texts = [text for values in listed if (text := values.get(key)) is not None]
            is_unsure = column.is_inferred and not (texts and is_text(column.kind))
            if is_unsure and any(key in values for values in listed):
                is_short |= self._may_widen(key, texts)
        if not is_short and not all(map(self._is_confirmed, self._assumptions)):
            skipped = folder_extents(list(self.skipped.values()), self._columns)
            is_short = any(self._conditions.needed(skipped, names))
        if is_short:
            self.skipped, self._assumptions = {}, []
        return is_short

    def _is_confirmed(self, assumed: _Assumption) -> bool:
        known = {key: each._replace(is_inferred=False) for key, each in self._columns.items()}
        names, columns = assumed
        return names.items() <= (self._names or {}).items() and columns.items() <= known.items()

    def _may_widen(self, key: str, texts: Sequence[str]) -> bool:
        """Whether the skipped folders may give a column another type. If so, it will look."""
        if key not in self._surveyed:
            self._surveyed.add(key)
            if any(key not in values for values in self.skipped.values()):
                return True
        others = {t: name for name, each in self.skipped.items() if (t := each[key]) is not None}
        if (kind := inferred_type(texts)) == inferred_type([*texts, *others]):
            return False
        text = next(text for text in sorted(others) if inferred_type([*texts[:1], text]) != kind)
        self._witnesses.append(f"{others[text]}/")
        return True

    def _may_skip(self, name: str, values: FolderValues) -> bool:
        for witness in self._witnesses:
            if witness.startswith(f"{name}/") or name.startswith(witness):
                return False
        return values.keys() >= self._surveyed

    def _guess(self, folders: Sequence[FolderValues]) -> _Assumption:
        names = self._conditions.columns_among(list({key for each in folders for key in each}))
        columns = {}
        for name, key in names.items():
            texts = {text for values in folders if (text := values.get(key)) is not None}
            kinds = inferred_type(texts), *_OTHER_GUESSES
            with suppress(StopIteration):
                kind = next(kind for kind in kinds if self._suits(name, kind, texts))
                columns[key] = FolderColumn(kind)
        return names, columns

    def _suits(self, name: str, kind: pa.DataType, texts: Collection[str]) -> bool:
        return self._conditions.suits(name, kind) and bool(
            parsed_all(list(texts)[:1] or [None], kind)
        )
