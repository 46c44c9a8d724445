"""What to write in place of the attributes that a user of pandas or Spark tries on a data set."""

_FIRST_ROWS = "show(), or limit(5).to_pandas()"
_ON_BATCHES = 'map_batches(fn, format="pandas")'
_ON_GROUPS = 'map_groups(by, fn, format="pandas"), aggregate or window'
_FOR_PANDAS = {
    "apply": f'map(fn) for rows, {_ON_BATCHES}, or map_groups(by, fn, format="pandas")',
    "assign": f"with_columns, or {_ON_BATCHES}",
    "columns": "schema.names",
    "drop_duplicates": "distinct",
    "dtypes": "schema",
    "groupby": _ON_GROUPS,
    "head": _FIRST_ROWS,
    "iloc": _FIRST_ROWS,
    "loc": "filter and select",
    "merge": "join",
    "query": "filter",
    "rename": 'select(new="old")',
    "shape": "count() and schema",
    "sort_values": "sort",
    "to_csv": "write_csv",
    "to_parquet": "write_parquet",
} | dict.fromkeys(["astype", "dropna", "fillna"], _ON_BATCHES)
_FOR_SPARK = {
    "agg": "aggregate",
    "coalesce": "a writer's `parts`",
    "dropDuplicates": "distinct",
    "flatMap": "flat_map",
    "groupBy": _ON_GROUPS,
    "mapInPandas": _ON_BATCHES,
    "orderBy": "sort",
    "persist": "cache",
    "printSchema": "schema",
    "reduceByKey": "reduce_by_key",
    "repartition": "a writer's `parts`; the work is balanced without it",
    "take": "limit(n).collect()",
    "toPandas": "to_pandas",
    "unionByName": "union",
    "where": "filter",
    "withColumn": "with_columns",
    "withColumnRenamed": 'select(new="old")',
    "write": "write_parquet, write_csv or write_jsonl",
}


def missing_attribute(name: str) -> AttributeError:
    message = f"'Dataset' object has no attribute {name!r}"
    if name in _FOR_PANDAS:
        message += f"; use {_FOR_PANDAS[name]}. For a DataFrame, call to_pandas()"
    elif name in _FOR_SPARK:
        message += f"; use {_FOR_SPARK[name]}"
    return AttributeError(message)
