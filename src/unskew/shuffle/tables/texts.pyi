from typing import Any

from numpy.typing import NDArray

from unskew.shuffle.tables.columns import Columns

def put_strings(texts: Columns, strings: NDArray[Any]) -> None: ...
