"""Counters, which user code adds to and which count once their task commits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from unskew.errors import ConfigError

_counts: dict[str, int | float] = {}


def increment(name: str, n: int | float = 1) -> None:
    """Adds `n` to a counter of the running job. Outside a job it has no effect on any report."""
    if type(n) is not int:
        n = n.item() if hasattr(n, "item") else n
        if not isinstance(n, int | float) or not math.isfinite(n):
            raise ConfigError(f"the counter {name!r} cannot grow by {n!r}; use a finite number")
    if not isinstance(name, str):
        raise ConfigError(f"a counter's name is {name!r}; use a string")
    _counts[name] = _counts.get(name, 0) + n


def take_counts() -> dict[str, int | float]:
    # Plain strings, since a server cannot load a subclass from the user's modules.
    counts = {str.__str__(name): count for name, count in _counts.items()}
    _counts.clear()
    return counts


@contextmanager
def uncounted() -> Iterator[None]:
    before = take_counts()
    try:
        yield
    finally:
        _counts.clear()
        _counts.update(before)
