"""Refuses rows whose partitions would get other folders than a table of text has for them.

A partition is known by its folder's name. CSV and JSON Lines store no types, so a later job could
name the same one `n=1.0` for `n=1`, and a replacement would then leave the old rows beside the new.
"""

import json
import re

import pyarrow as pa

from unskew.columns.dtypes import DtypeKind, kind_of
from unskew.driver.stored_columns import SchemaMismatch
from unskew.formats.arrow.partition_folders import parsed_all, values_of
from unskew.formats.arrow.schemas import is_text
from unskew.formats.arrow.text_casts import as_text
from unskew.storage.appending import Parts, head_of
from unskew.storage.input_files import InputFile

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?Z?")


def require_same_spelling(parts: Parts, field: pa.Field) -> None:
    """`field` is one of the job's partition columns."""
    if pa.types.is_null(field.type) or kind_of(field) == DtypeKind.BLANK:
        return
    by_text = {
        text: part
        for name, part in parts.items()
        if (text := values_of(name.split("/")[:-1]).get(field.name)) is not None
    }
    other = _stored_timestamp(by_text) if is_text(field.type) else _respelled([*by_text], field)
    if other is not None:
        raise SchemaMismatch(
            f"it has a folder for {other!r:.80} in the column {field.name!r}, which is "
            f"{field.type} here and would name no folder so; give the column the type that the "
            "table was written with, as with `schema` or a reader's `types`"
        )


def _respelled(texts: list[str], field: pa.Field) -> str | None:
    """The first that is not how this column spells any value."""
    values = parsed_all(texts, field.type)
    # `pa.array` would load pandas.
    column = pa.chunked_array([pa.repeat(value, 1) for value in values.values()], field.type)
    spellings = as_text(column.combine_chunks(), field.name).to_pylist() if values else []
    again = dict(zip(values, spellings, strict=True))
    return next((text for text in texts if again.get(text) != text), None)


def _stored_timestamp(parts: dict[str, InputFile]) -> str | None:
    """JSON has a `T` where the folder has a space, and `read_jsonl` gives that as text."""
    for text, part in parts.items():
        if ".jsonl" in part.name.rpartition("/")[2] and _TIMESTAMP.fullmatch(text):
            first_line = head_of(part, lines=1).partition(b"\n")[0]
            return None if json.dumps(text).encode() in first_line else text
    return None
