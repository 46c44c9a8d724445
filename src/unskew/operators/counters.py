"""Counters, which user code adds to and which count once their task commits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from unskew.errors import ConfigError

Counts = dict[str, int | float]

# Those of the latest call, which are dropped if it fails, and those of the calls before it.
unsettled_counts: Counts = {}
_settled: Counts = {}
_current: ContextVar[Counts] = ContextVar("counts", default=unsettled_counts)


def increment(name: str, n: int | float = 1) -> None:
    """Adds `n` to a counter of the running job. Outside a job it has no effect on any report.

    >>> def checked(number):
    ...     unskew.increment("odd", number % 2)
    ...     return number
    >>> run = unskew.from_items(range(5)).map(checked).write_text("out")
    >>> run.report.to_dict()["counters"]
    {'odd': 2}
    """
    if type(n) is not int:
        n = n.item() if hasattr(n, "item") else n
        if not isinstance(n, int | float) or not math.isfinite(n):
            raise ConfigError(f"the counter {name!r} cannot grow by {n!r}; use a finite number")
    if not isinstance(name, str):
        raise ConfigError(f"a counter's name is {name!r}; use a string")
    counts = _current.get()
    counts[name] = counts.get(name, 0) + n


def count_apart() -> Counts:
    """Gives the current context counts of its own, for a call that runs beside others."""
    counts: Counts = {}
    _current.set(counts)
    return counts


def add_counts(counts: Counts) -> None:
    for name, count in counts.items():
        _settled[name] = _settled.get(name, 0) + count


def settle_counts() -> None:
    if _current.get() is unsettled_counts:
        while unsettled_counts:  # a thread of the user's may be adding to them
            add_counts(dict([unsettled_counts.popitem()]))


def drop_unsettled_counts() -> None:
    _current.get().clear()


def take_counts() -> Counts:
    settle_counts()
    # Plain strings, since a server cannot load a subclass from the user's modules.
    counts = {str.__str__(name): count for name, count in _settled.items()}
    _settled.clear()
    return counts


@contextmanager
def uncounted() -> Iterator[None]:
    before = take_counts()
    try:
        yield
    finally:
        take_counts()
        add_counts(before)
