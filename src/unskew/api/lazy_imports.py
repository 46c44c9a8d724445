"""The caller's lazy imports of Arrow, which a job on records never loads."""

from typing import TYPE_CHECKING

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    from unskew.api import (
        aggregates,
        arrow_datasets,
        delta_log,
        expressions,
        hot_keys,
        memory_tables,
        pushdown,
        schemas,
        streams,
        tables,
        windows,
    )
    from unskew.driver import appending
    from unskew.formats.csv import inputs as csv_inputs
    from unskew.formats.csv import outputs as csv_outputs
    from unskew.formats.delimited import conversion
    from unskew.formats.jsonl import inputs as jsonl_inputs
    from unskew.formats.jsonl import outputs as jsonl_outputs
    from unskew.formats.parquet import inputs as parquet_inputs
    from unskew.formats.parquet import outputs as parquet_outputs
    from unskew.operators import read_objects
    from unskew.operators.random_draws import tables as row_draws
    from unskew.operators.tables import base as table_operators
    from unskew.plan import schema_inference
else:
    aggregates = LazyModule("unskew.api.aggregates")
    appending = LazyModule("unskew.driver.appending")
    arrow_datasets = LazyModule("unskew.api.arrow_datasets")
    conversion = LazyModule("unskew.formats.delimited.conversion")
    csv_inputs = LazyModule("unskew.formats.csv.inputs")
    csv_outputs = LazyModule("unskew.formats.csv.outputs")
    delta_log = LazyModule("unskew.api.delta_log")
    expressions = LazyModule("unskew.api.expressions")
    hot_keys = LazyModule("unskew.api.hot_keys")
    jsonl_inputs = LazyModule("unskew.formats.jsonl.inputs")
    jsonl_outputs = LazyModule("unskew.formats.jsonl.outputs")
    memory_tables = LazyModule("unskew.api.memory_tables")
    parquet_inputs = LazyModule("unskew.formats.parquet.inputs")
    parquet_outputs = LazyModule("unskew.formats.parquet.outputs")
    pushdown = LazyModule("unskew.api.pushdown")
    read_objects = LazyModule("unskew.operators.read_objects")
    row_draws = LazyModule("unskew.operators.random_draws.tables")
    schema_inference = LazyModule("unskew.plan.schema_inference")
    schemas = LazyModule("unskew.api.schemas")
    streams = LazyModule("unskew.api.streams")
    table_operators = LazyModule("unskew.operators.tables.base")
    tables = LazyModule("unskew.api.tables")
    windows = LazyModule("unskew.api.windows")

__all__ = [
    "aggregates",
    "appending",
    "arrow_datasets",
    "conversion",
    "csv_inputs",
    "csv_outputs",
    "delta_log",
    "expressions",
    "hot_keys",
    "jsonl_inputs",
    "jsonl_outputs",
    "memory_tables",
    "parquet_inputs",
    "parquet_outputs",
    "pushdown",
    "read_objects",
    "row_draws",
    "schema_inference",
    "schemas",
    "streams",
    "table_operators",
    "tables",
    "windows",
]
