"""Shortens a list that another thread is iterating over."""

from operator import length_hint


def truncate(list records, iterator, Py_ssize_t keep):
    """Keeps at least what the iterator has given, and returns how many that left.

    No bytecode runs here, so the other thread cannot take a record between the look and the cut.
    """
    keep = min(len(records), max(keep, len(records) - length_hint(iterator)))
    del records[keep:]
    return keep
