"""A column's values as text, for CSV, JSON and folders' names. Nulls stay null.

Arrow's kernels do the work. They are given Arrow scalars, as Python's would import pandas.
"""

import json
from base64 import b64encode
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from unskew.columns.values import from_storage, is_from_pandas, is_interval
from unskew.errors import RecordError
from unskew.formats.arrow.buffers import text_array
from unskew.formats.arrow.schemas import is_bytes, is_list, is_text

_FORMULA_START = r"^(\s*[-=+@\x{FF0D}\x{FF1D}\x{FF0B}\x{FF20}]|[\t\r\n])"


def is_spellable(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _is_spelled_in_python(kind) or is_spellable(kind.storage_type)
    is_time = types.is_temporal(kind) and not types.is_interval(kind)
    return is_time or _is_literal(kind) or is_text(kind)


def fits_json(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return fits_json(kind.storage_type)
    if types.is_map(kind):
        return is_spellable(kind.key_type) and fits_json(kind.item_type)
    if types.is_struct(kind):
        return all(fits_json(field.type) for field in kind)
    return fits_json(kind.value_type) if is_list(kind) else is_spellable(kind) or is_bytes(kind)


def spelled(values: pa.Array, column: str) -> pa.Array:
    """Exactly: the text parses back to the same value."""
    kind = values.type
    if _is_uuid(kind):
        return _each(values.storage, lambda raw: str(UUID(bytes=raw)))
    if is_from_pandas(kind):
        return _each(values.storage, lambda raw: str(from_storage(raw, kind)))
    if isinstance(kind, pa.BaseExtensionType):
        return spelled(values.storage, column)
    if types.is_timestamp(kind) and kind.tz is not None:
        # In UTC, since an offset cannot be written to the second, as old ones need.
        return _joined(spelled(values.cast(pa.timestamp(kind.unit)), column), "Z")
    text = (values.cast(pa.float32()) if types.is_float16(kind) else values).cast(pa.string())
    if types.is_floating(kind):
        # Without a point, a column of whole floats would read back as integers.
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        return pc.if_else(is_whole, _joined(text, ".0"), text) if is_whole.true_count else text
    if types.is_decimal(kind):
        return _mended(text, pc.match_substring(text, "E"), lambda one: f"{Decimal(one):f}")
    if types.is_temporal(kind) and (far := text.filter(pc.starts_with(text, "<"))):
        raise RecordError(f"the column {column!r} cannot be written as text: {far[0].as_py()}")
    return text


def csv_lines(
    fields: list[tuple[str, pa.Array]], delimiter: str, escape_formulas: bool
) -> pa.Array:
    cells = [_csv_cells(values, name, delimiter, escape_formulas) for name, values in fields]
    if all(own.null_count for own in cells):
        # Readers skip a line that is empty or only delimiters. Outside text, `""` is still a null.
        place = next((at for at, (_, own) in enumerate(fields) if not is_text(own.type)), 0)
        is_blank = pc.coalesce(*cells).is_null()
        cells[place] = pc.if_else(is_blank, _scalar('""'), cells[place])
    parts = [part for own in cells for part in (_filled(own, ""), delimiter)]
    return _joined(*parts[:-1], "\n")


def _csv_cells(values: pa.Array, column: str, delimiter: str, escape_formulas: bool) -> pa.Array:
    """Text is always quoted, so no reader has to guess the dialect, and only a null is empty."""
    text, kind = spelled(values, column), getattr(values.type, "storage_type", values.type)
    if is_text(kind) or is_interval(values.type):
        if escape_formulas:
            text = pc.replace_substring_regex(text, _FORMULA_START, r"'\1")
        return _joined('"', _replaced(text, '"', '""'), '"')
    may_hold_delimiter = delimiter.isalnum() or delimiter in " .:+-/"
    return _joined('"', text, '"') if may_hold_delimiter else text


def json_objects(fields: list[tuple[str, pa.Array]], column: str | None, end: str = "") -> pa.Array:
    """`column` is the one that holds these fields, unless they are a table's own."""
    parts: list[str | pa.Array] = []
    for name, values in fields:
        parts.append(f"{',' if parts else '{'}{json.dumps(name, ensure_ascii=False)}:")
        parts.append(_filled(_json(values, column or name), "null"))
    return _joined(*parts, "}" + end)


def _json(values: pa.Array, column: str) -> pa.Array:
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType) and not _is_spelled_in_python(kind):
        return _json(values.storage, column)
    if types.is_struct(kind):
        fields = [(field.name, own) for field, own in zip(kind, values.flatten(), strict=True)]
        objects = json_objects(fields, column) if fields else _scalar("{}")
        return pc.if_else(values.is_valid(), objects, _scalar(None))
    if types.is_map(kind) or is_list(kind):
        return _json_sequences(values, column)
    if is_bytes(kind):
        return _each(values, lambda raw: f'"{b64encode(raw).decode()}"')
    text = spelled(values, column)
    if types.is_floating(kind):
        is_finite = pc.is_finite(values.cast(pa.float64()))
        return pc.if_else(is_finite, text, _scalar(None)) if is_finite.false_count else text
    if _is_literal(kind) or types.is_duration(kind):
        return text
    return _json_strings(_replaced(text, " ", "T") if types.is_timestamp(kind) else text)


def _json_sequences(values: pa.Array, column: str) -> pa.Array:
    kind = values.type
    is_map = types.is_map(kind)
    item = pa.struct([kind.key_field, kind.item_field]) if is_map else kind.value_type
    lists = values.view(pa.list_(item)) if is_map else values.cast(pa.large_list(item))
    # A copy holds only its own items, and counts them from zero.
    lists = pa.concat_arrays([lists])
    if is_map:
        keys, items = lists.values.flatten()
        names = _json_strings(spelled(keys, column))
        texts = _joined(names, ":", _filled(_json(items, column), "null"))
    else:
        texts = _filled(_json(lists.values, column), "null")
    inner = pc.binary_join(type(lists).from_arrays(lists.offsets, texts), _scalar(","))
    opening, closing = "{}" if is_map else "[]"
    return pc.if_else(values.is_valid(), _joined(opening, inner, closing), _scalar(None))


def _json_strings(text: pa.Array) -> pa.Array:
    for plain, escape in ("\\", r"\\"), ('"', r"\""), ("\n", r"\n"), ("\r", r"\r"), ("\t", r"\t"):
        text = _replaced(text, plain, escape)
    is_rare = pc.match_substring_regex(text, r"[\x00-\x1f\x{85}\x{2028}\x{2029}]")
    return _joined('"', _mended(text, is_rare, _with_rare_escapes), '"')


def _with_rare_escapes(text: str) -> str:
    """JSON allows the last three, but `str.splitlines` and some editors end a line there."""
    return "".join(f"\\u{ord(c):04x}" if c < " " or c in "\x85\u2028\u2029" else c for c in text)


def _joined(*parts: str | pa.Array) -> pa.Array:
    """Row by row. It is null where any part is."""
    arguments = [_scalar(part) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*arguments, _scalar(""))


def _filled(text: pa.Array, null: str) -> pa.Array:
    return pc.coalesce(text, _scalar(null)) if text.null_count else text


def as_bytes(text: pa.Array) -> pa.Buffer:
    """All the values, one after another."""
    _, offsets, data = text.buffers()
    places = memoryview(offsets).cast("B")[: 4 * (text.offset + len(text) + 1)].cast("i")
    return data[places[text.offset] : places[-1]]


def _replaced(text: pa.Array, old: str, new: str) -> pa.Array:
    # One search of the whole buffer is far quicker than one for each value, and it seldom finds.
    is_there = len(text) and old.encode() in as_bytes(text).to_pybytes()
    return pc.replace_substring(text, old, new) if is_there else text


def _mended(text: pa.Array, is_wrong: pa.Array, mend: Callable[[str], str]) -> pa.Array:
    if not is_wrong.true_count:
        return text
    mended = text_array([mend(one) for one in text.filter(is_wrong).to_pylist()])
    return pc.replace_with_mask(text, is_wrong, mended)


def _each(values: pa.Array, spell: Callable[[Any], str]) -> pa.Array:
    texts = text_array(["" if value is None else spell(value) for value in values.to_pylist()])
    return pc.if_else(values.is_valid(), texts, _scalar(None))


def _scalar(text: str | None) -> pa.Scalar:
    return (pa.nulls(1, pa.string()) if text is None else text_array([text]))[0]


def _is_literal(kind: pa.DataType) -> bool:
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_null
    return any(test(kind) for test in tests)


def _is_spelled_in_python(kind: pa.DataType) -> bool:
    return _is_uuid(kind) or is_from_pandas(kind)


def _is_uuid(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) == "arrow.uuid"
