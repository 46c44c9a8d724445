from unskew.shuffle.table import Table
from unskew.shuffle.tables.cells import Columns

def add_rows(
    table: Table, keys: Columns, order: Columns | None, rows: Columns, row: int, side: int = -1
) -> int | None: ...
