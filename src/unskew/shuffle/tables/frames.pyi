from typing import Any

from numpy.typing import NDArray

from unskew.shuffle.tables.columns import Columns

def narrow_to_reach(
    times: NDArray[Any], has_time: NDArray[Any], reach: int, starts: NDArray[Any]
) -> None: ...
def add_frames(values: NDArray[Any], starts: NDArray[Any], sums: NDArray[Any]) -> None: ...
def least_in_frames(keys: Columns, starts: NDArray[Any], least: NDArray[Any]) -> None: ...
