"""Writes tables as JSON Lines."""

import json
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from unskew.formats.arrow.output_checks import check_partitions, check_types
from unskew.formats.arrow.outputs import StagedFiles, WriteBatch
from unskew.formats.arrow.schemas import is_bytes, is_list
from unskew.formats.arrow.text_casts import (
    TEXT_BATCH_BYTES,
    as_bytes,
    as_text,
    as_text_in_python,
    filled,
    has_text_form,
    is_literal,
    joined,
    needs_python_for_text,
    replaced,
    rewritten_where,
    text_batches,
    text_scalar,
)
from unskew.formats.text.compressed_chunks import codec_suffix, member
from unskew.frozen import frozen


@frozen()
class JsonlOutput:
    codec: str | None = None

    batch_bytes: ClassVar[int] = TEXT_BATCH_BYTES

    @property
    def suffix(self) -> str:
        return f".jsonl{codec_suffix(self.codec)}"

    def check(self, schema: pa.Schema, partition_by: Sequence[str]) -> None:
        check_partitions(schema, partition_by)
        check_types(schema, _fits_json, "JSON", "convert it or leave it out")

    @contextmanager
    def writing(
        self, sink: pa.NativeFile, schema: pa.Schema, partition_by: tuple[str, ...]
    ) -> Iterator[WriteBatch]:
        def write(table: pa.Table) -> None:
            for batch in text_batches(table):
                sink.write(member(as_bytes(self._lines(batch, schema)), self.codec))

        yield write
        if not sink.tell():
            sink.write(member(b"", self.codec))

    def joined(self, paths: list[str], schema: pa.Schema, files: StagedFiles) -> list[str]:
        return paths

    def _lines(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.Array:
        return _json_objects(list(zip(schema.names, batch.columns, strict=True)), None, "\n")


class DocumentOutput(JsonlOutput):
    """For dict records in partition folders. Each row holds its record's line, ready to write."""

    line_column = "(the record as JSON)"

    def _lines(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.Array:
        return batch[self.line_column]


def _fits_json(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _fits_json(kind.storage_type)
    if types.is_map(kind):
        return has_text_form(kind.key_type) and _fits_json(kind.item_type)
    if types.is_struct(kind):
        return all(_fits_json(field.type) for field in kind)
    return _fits_json(kind.value_type) if is_list(kind) else has_text_form(kind) or is_bytes(kind)


def _json_objects(
    fields: list[tuple[str, pa.Array]], column: str | None, end: str = ""
) -> pa.Array:
    """`column` is the one that holds these fields, unless they are a table's own."""
    parts: list[str | pa.Array] = []
    for name, values in fields:
        parts.append(f"{',' if parts else '{'}{json.dumps(name, ensure_ascii=False)}:")
        parts.append(filled(_json(values, column or name), "null"))
    return joined(*parts, "}" + end)


def _json(values: pa.Array, column: str) -> pa.Array:
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType) and not needs_python_for_text(kind):
        return _json(values.storage, column)
    if types.is_struct(kind):
        fields = [(field.name, child) for field, child in zip(kind, values.flatten(), strict=True)]
        objects = _json_objects(fields, column) if fields else text_scalar("{}")
        return pc.if_else(values.is_valid(), objects, text_scalar(None))
    if types.is_map(kind) or is_list(kind):
        return _json_sequences(values, column)
    if is_bytes(kind):
        return as_text_in_python(values, lambda raw: f'"{b64encode(raw).decode()}"')
    text = as_text(values, column)
    if types.is_floating(kind):
        is_finite = pc.is_finite(values.cast(pa.float64()))
        return pc.if_else(is_finite, text, text_scalar(None)) if is_finite.false_count else text
    if is_literal(kind) or types.is_duration(kind):
        return text
    return _json_strings(replaced(text, " ", "T") if types.is_timestamp(kind) else text)


def _json_sequences(values: pa.Array, column: str) -> pa.Array:
    kind = values.type
    is_map = types.is_map(kind)
    item = pa.struct([kind.key_field, kind.item_field]) if is_map else kind.value_type
    lists = values.view(pa.list_(item)) if is_map else values.cast(pa.large_list(item))
    # A copy holds only its own items, and counts them from zero.
    lists = pa.concat_arrays([lists])
    if is_map:
        keys, items = lists.values.flatten()
        names = _json_strings(as_text(keys, column))
        texts = joined(names, ":", filled(_json(items, column), "null"))
    else:
        texts = filled(_json(lists.values, column), "null")
    inner = pc.binary_join(type(lists).from_arrays(lists.offsets, texts), text_scalar(","))
    opening, closing = "{}" if is_map else "[]"
    return pc.if_else(values.is_valid(), joined(opening, inner, closing), text_scalar(None))


def _json_strings(text: pa.Array) -> pa.Array:
    for plain, escape in ("\\", r"\\"), ('"', r"\""), ("\n", r"\n"), ("\r", r"\r"), ("\t", r"\t"):
        text = replaced(text, plain, escape)
    is_rare = pc.match_substring_regex(text, r"[\x00-\x1f\x{85}\x{2028}\x{2029}]")
    return joined('"', rewritten_where(text, is_rare, _with_rare_escapes), '"')


def _with_rare_escapes(text: str) -> str:
    """JSON allows the last three, but `str.splitlines` and some editors end a line there."""
    return "".join(f"\\u{ord(c):04x}" if c < " " or c in "\x85\u2028\u2029" else c for c in text)
