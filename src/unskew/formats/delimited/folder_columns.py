"""The columns that folders named `column=value` add to CSV and JSON Lines."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from unskew.errors import InputError
from unskew.formats.arrow.buffers import text_array
from unskew.formats.arrow.column_names import match_name
from unskew.formats.arrow.partition_folders import folder_values, inferred_type
from unskew.formats.delimited.blocks import Offsets, Parser, RecordBlock
from unskew.formats.delimited.conversion import TextConversion, Types
from unskew.formats.delimited.reader import ParsedRange
from unskew.storage.input_files import InputFile


class _InFolder(NamedTuple):
    parser: Parser
    values: Mapping[str, pa.Scalar]

    def parse(self, block: RecordBlock, schema: pa.Schema) -> tuple[list[pa.Array], Offsets]:
        in_file = pa.schema([field for field in schema if field.name not in self.values])
        columns, starts = self.parser.parse(block, in_file)
        added = (self.values[name] for name in schema.names[len(in_file) :])
        return [*columns, *(pa.repeat(value, len(starts)) for value in added)], starts

    def skipped(self, block: RecordBlock, kept: Offsets) -> Mapping[str, Offsets]:
        return self.parser.skipped(block, kept)


def added_by_folders(ranges: Sequence[ParsedRange]) -> list[str]:
    """The columns that come from folders, and not from the files."""
    parser = ranges[0].parser if ranges else None
    return list(parser.values) if isinstance(parser, _InFolder) else []


class FolderColumns:
    """They come last. A column that is in the files too is read from there."""

    def __init__(self, files: Sequence[InputFile], in_files: Sequence[str], given: Types) -> None:
        found = folder_values(files, [()] * len(files)) if files else []
        self._texts = dict(zip(files, found, strict=True))
        self._kinds: dict[str, pa.DataType] = {}
        self.claimed: list[str] = []  # the names in `types` that stand for these columns
        for name in dict.fromkeys(name for texts in found for name in texts):
            if match_name(name, in_files) is not None:
                continue
            if isinstance(given, pa.DataType):
                self._kinds[name] = given
            elif (match := match_name(name, list(given))) is not None:
                self._kinds[name] = given[match]
                self.claimed.append(match)
            else:
                seen = {text for texts in found if (text := texts.get(name)) is not None}
                self._kinds[name] = inferred_type(seen)

    def added(
        self, ranges: Sequence[ParsedRange], schema: pa.Schema
    ) -> tuple[Sequence[ParsedRange], pa.Schema]:
        if not self._kinds:
            return ranges, schema
        extended = [
            ParsedRange(byte_range, _InFolder(parser, self._values(byte_range.file)))
            for byte_range, parser in ranges
        ]
        return extended, pa.schema([*schema, *pa.schema(self._kinds)])

    def _values(self, file: InputFile) -> dict[str, pa.Scalar]:
        values = {}
        for name, kind in self._kinds.items():
            text = self._texts[file].get(name)
            texts = pa.nulls(1, pa.string()) if text is None else text_array([text])
            try:
                values[name] = TextConversion(kind, is_declared=True).convert(texts)[0]
            except (ValueError, pa.ArrowException):
                raise InputError(
                    f"{file.name!r} is in a folder where {name!r} is {text!r}, but `types` makes "
                    f"it {kind}; give the column another type, as in types={{{name!r}: str}}"
                ) from None
        return values
