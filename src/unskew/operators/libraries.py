"""The modules that are slow to import, by the kind of task that needs them."""

TABLES = (
    "unskew.operators.aggregate.spec",
    "unskew.operators.map_groups.spec",
    "unskew.formats.parquet.writer",
)
PARQUET = ("unskew.formats.parquet.reader",)
CSV = ("unskew.formats.csv.inputs",)
JSONL = ("unskew.formats.jsonl.inputs",)
_PANDAS = ("pandas", "unskew.operators.tables.pandas_view")


def of_format(form: str) -> tuple[str, ...]:
    """Polars is left to each worker, since its threads do not survive a fork."""
    return TABLES + _PANDAS if form == "pandas" else TABLES
