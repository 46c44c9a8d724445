"""Chooses the kind of output that a path or a URI names."""

from collections.abc import Iterable

from unskew.storage.doors import object_output
from unskew.storage.locations import locate
from unskew.storage.output import LocalOutput, Output


def open_output(path: str, overwrite: bool, inputs: Iterable[str]) -> Output:
    """Refuses at once a path or URI that a job with these input files may not write."""
    store, name = locate(path)
    if store is None:
        return LocalOutput(name, overwrite, inputs)
    return object_output.ObjectOutput(store, name, overwrite, inputs)
