"""Checks the arguments of `map_groups`, and turns them into the engine's `MapGroups` operator."""

import inspect
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, functions
from pyspark.sql.types import ArrayType, DataType, MapType, StructField, StructType

from unskew.api.hot_keys import in_parts
from unskew.api.spark_schemas import arrow_schema
from unskew.api.tables import group_mapping
from unskew.errors import ConfigError
from unskew.formats.arrow.column_names import match_name, repeated_name
from unskew.formats.arrow.schemas import plain_schema
from unskew.operators.map_groups.spec import MapGroups
from unskew.operators.tables.key_argument import takes_key
from unskew.planning.plans import require_count
from unskew.signatures import signature_of

_DEFAULT_PARTITIONS = 200


def checked_operator(
    frame: Any, by: Any, fn: Any, schema: Any, merge: Any, order_by: Any, format: Any, **parts: Any
) -> tuple[MapGroups, StructType]:
    """Returns the operator, bound to the frame's columns, and the Spark schema of its result."""
    _require_frame(frame)
    given = {"fn": fn} | ({} if merge is None else {"merge": merge})
    for name, function in given.items():
        _require_function(name, function)
    declared = _parse_schema(schema)
    operator = group_mapping(
        by, tuple(given.values()), order_by, format, False, arrow_schema(declared)
    )
    operator = in_parts(operator, **parts).bound(plain_schema(arrow_schema(frame.schema)))
    for name in operator.named_columns(0):
        _require_no_collation(frame.schema[name])
    assert operator.output_schema is not None
    # The operator puts the keys that `schema` lacks in front, and spells the other keys as `frame`
    # does.
    absent = [frame.schema[name] for name in operator.output_schema.names[: -len(declared)]]
    for key in absent:
        if (alike := match_name(key.name, declared.names)) and alike not in frame.columns:
            raise ConfigError(f"schema has the column {alike!r}; spell it as the key, {key.name!r}")
    fields = zip(operator.output_schema.names, [*absent, *declared], strict=True)
    return operator, StructType([_nullable_field(name, field) for name, field in fields])


def checked_partitions(frame: DataFrame, partitions: Any) -> int:
    if partitions is not None:
        return require_count(partitions, "partitions")
    # Some vendors allow "auto" here.
    setting = str(frame.sparkSession.conf.get("spark.sql.shuffle.partitions"))
    return int(setting) if setting.isdecimal() else _DEFAULT_PARTITIONS


def _require_frame(frame: Any) -> None:
    # Before Spark 4, a frame of Spark Connect is not an instance of DataFrame.
    if not hasattr(type(frame), "mapInArrow"):
        raise ConfigError(
            f"frame is a {type(frame).__name__}; give a Spark DataFrame, not yet grouped"
        )
    if frame.isStreaming:
        raise ConfigError(
            "frame is a stream, which cannot be sampled; call map_groups inside foreachBatch"
        )
    if (name := repeated_name(frame.columns)) is not None:
        raise ConfigError(f"frame has the column {name!r} twice; rename or drop one")


def _require_function(name: str, function: Any) -> None:
    if not callable(function):
        raise ConfigError(f"{name} is {function!r:.80}; give a function")
    if inspect.isfunction(function):
        signature = signature_of(function, follow_wrapped=False)
        try:
            signature.bind(*[None] * (1 + takes_key(function)))
        except TypeError:
            raise ConfigError(
                f"{name} takes {signature}; it must take (group) or (key, group)"
            ) from None


def _require_no_collation(field: StructField) -> None:
    if (collation := getattr(field.dataType, "collation", "UTF8_BINARY")) != "UTF8_BINARY":
        raise ConfigError(
            f"the column {field.name!r} has the collation {collation}, and map_groups compares "
            "text by its bytes; use a column such as collate(lower(text), 'UTF8_BINARY')"
        )


def _parse_schema(schema: Any) -> StructType:
    remedy = "give a StructType, or its columns as in 'user long, visits int'"
    parsed = schema
    if isinstance(schema, str):
        try:
            # Spark 3.5 has no other public way to parse a schema.
            parsed = functions.udf(len, schema, useArrow=False).returnType
        except PySparkException as error:
            raise ConfigError(f"schema is {schema!r:.80}; {remedy}") from error
    if not isinstance(parsed, StructType) or not parsed.fields:
        raise ConfigError(f"schema is {schema!r:.80}; {remedy}")
    return parsed


def _nullable_field(name: str, field: StructField) -> StructField:
    """A function may return a null anywhere, and Spark misreads one in a non-nullable field."""
    return StructField(name, _nullable(field.dataType), True, field.metadata)


def _nullable(kind: DataType) -> DataType:
    if isinstance(kind, StructType):
        return StructType([_nullable_field(field.name, field) for field in kind])
    if isinstance(kind, ArrayType):
        return ArrayType(_nullable(kind.elementType))
    if isinstance(kind, MapType):
        return MapType(_nullable(kind.keyType), _nullable(kind.valueType))
    return kind
