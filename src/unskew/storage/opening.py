"""Chooses the kind of output that a path or a URI names."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from unskew.lazy import LazyModule
from unskew.storage.locations import locate
from unskew.storage.output import LocalOutput, Output

if TYPE_CHECKING:
    from unskew.storage import object_output
else:
    object_output = LazyModule("unskew.storage.object_output")


def open_output(path: str, overwrite: bool, inputs: Iterable[str]) -> Output:
    """Refuses at once a path or URI that a job with these input files may not write."""
    store, name = locate(path)
    if store is None:
        return LocalOutput(name, overwrite, inputs)
    return object_output.ObjectOutput(store, name, overwrite, inputs)
