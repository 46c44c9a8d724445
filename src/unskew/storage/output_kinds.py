"""Chooses the kind of output that a path or a URI names."""

from collections.abc import Iterable

from unskew.storage.appending import AppendedOutput
from unskew.storage.lazy_imports import local_append, object_append, object_output
from unskew.storage.locations import locate
from unskew.storage.output import LocalOutput, Output


def open_output(path: str, overwrite: bool, inputs: Iterable[str]) -> Output:
    """Refuses at once a path or URI that a job with these input files may not write."""
    store, name = locate(path)
    if store is None:
        return LocalOutput(name, overwrite, inputs)
    return object_output.ObjectOutput(store, name, overwrite, inputs)


def open_appended_output(path: str, mode: str) -> AppendedOutput:
    """A job may read what it adds to."""
    store, name = locate(path)
    if store is None:
        return local_append.LocalAppend(name, mode)
    return object_append.ObjectAppend(store, name, mode)
