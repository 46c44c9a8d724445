"""What to write in place of the attributes that a user of pandas tries on a data set."""

_FIRST_ROWS = "show(), or limit(5).to_pandas()"
_ON_BATCHES = 'map_batches(fn, format="pandas")'
_INSTEAD = {
    "apply": f'map(fn) for rows, {_ON_BATCHES}, or map_groups(by, fn, format="pandas")',
    "assign": f"with_columns, or {_ON_BATCHES}",
    "columns": "schema.names",
    "drop_duplicates": "distinct",
    "dtypes": "schema",
    "groupby": 'map_groups(by, fn, format="pandas"), aggregate or window',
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


def missing_attribute(name: str) -> AttributeError:
    message = f"'Dataset' object has no attribute {name!r}"
    if name in _INSTEAD:
        message += f"; use {_INSTEAD[name]}. For a DataFrame, call to_pandas()"
    return AttributeError(message)
