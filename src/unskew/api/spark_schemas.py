"""Spark's two ways to declare a schema, as Arrow schemas. Neither needs a running Spark."""

import inspect
import re
from collections import deque
from typing import TYPE_CHECKING

import pyarrow as pa

from unskew.errors import ConfigError
from unskew.lazy import LazyModule

if TYPE_CHECKING:
    from pyspark.sql.pandas import types as spark_types
    from pyspark.sql.types import StructType
else:
    spark_types = LazyModule("pyspark.sql.pandas.types")

_TOKEN = re.compile(r"`(?:[^`]|``)+`|\w+|\S")
_SIMPLE_TYPES = {
    name: kind
    for names, kind in [
        ("boolean", pa.bool_()),
        ("byte tinyint", pa.int8()),
        ("short smallint", pa.int16()),
        ("int integer", pa.int32()),
        ("long bigint", pa.int64()),
        ("float real", pa.float32()),
        ("double", pa.float64()),
        ("string", pa.string()),
        ("binary", pa.binary()),
        ("date", pa.date32()),
        ("timestamp timestamp_ltz", pa.timestamp("us", "UTC")),
        ("timestamp_ntz", pa.timestamp("us")),
    ]
    for name in names.split()
}


def arrow_schema(schema: "StructType") -> pa.Schema:
    to_arrow_schema = spark_types.to_arrow_schema
    # Later releases of Spark require the time zone, and earlier ones do not accept it.
    has_zone = "timezone" in inspect.signature(to_arrow_schema).parameters
    return to_arrow_schema(schema, **({"timezone": "UTC"} if has_zone else {}))


def ddl_schema(text: str) -> pa.Schema:
    """From text such as "user long, tags array<string>". Every column is nullable."""
    parser = _DdlParser(text)
    fields = list(parser.type()) if re.match(r"(?i)\s*struct\s*<", text) else parser.fields()
    parser.expect("")
    return pa.schema(fields)


class _DdlParser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = deque([*_TOKEN.findall(text), ""])  # the empty one marks the end

    def fields(self) -> list[pa.Field]:
        fields = [self._field()]
        while self._accept(","):
            fields.append(self._field())
        return fields

    def type(self) -> pa.DataType:
        if (name := self._tokens[0].lower()) in _SIMPLE_TYPES:
            self._tokens.popleft()
            return _SIMPLE_TYPES[name]
        if self._accept("decimal", "dec", "numeric"):
            return self._decimal()
        if not self._accept("array", "map", "struct"):
            raise self._error()
        self.expect("<")
        if name == "array":
            kind = pa.list_(self.type())
        elif name == "struct":
            kind = pa.struct(self.fields())
        else:
            key = self.type()
            self.expect(",")
            kind = pa.map_(key, self.type())
        self.expect(">")
        return kind

    def expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._error()

    def _field(self) -> pa.Field:
        name = self._take(r"`.+`|\w+")
        self._accept(":")
        kind = self.type()
        if self._accept("not"):
            self.expect("null")
        return pa.field(name[1:-1].replace("``", "`") if name[0] == "`" else name, kind)

    def _decimal(self) -> pa.DataType:
        precision, scale = 10, 0
        if self._accept("("):
            precision = int(self._take("[1-9]|[12][0-9]|3[0-8]"))
            if self._accept(","):
                scale = int(self._take("[0-9]{1,2}"))
            self.expect(")")
        return pa.decimal128(precision, scale)

    def _accept(self, *tokens: str) -> bool:
        if is_next := self._tokens[0].lower() in tokens:
            self._tokens.popleft()
        return is_next

    def _take(self, pattern: str) -> str:
        if not re.fullmatch(pattern, self._tokens[0]):
            raise self._error()
        return str(self._tokens.popleft())

    def _error(self) -> ConfigError:
        problem = f"has an unexpected {self._tokens[0]!r}" if self._tokens[0] else "ends too soon"
        return ConfigError(
            f"schema is {self._text!r:.80}, which {problem}; give a pyarrow.Schema, a dict of "
            "types, or Spark's DDL, as in 'user long, tags array<string>'"
        )
