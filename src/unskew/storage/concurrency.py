"""Overlaps requests to a store, each of which mostly waits."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from unskew.lazy import LazyModule

if TYPE_CHECKING:
    from concurrent import futures
else:
    # It loads `logging`, and most local jobs need neither.
    futures = LazyModule("concurrent.futures")

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_THREADS = 16


def concurrent_map(
    function: Callable[[_Item], _Result], items: Iterable[_Item], uses_threads: bool = True
) -> Iterator[_Result]:
    """As `map`. Only a few calls are ahead of the caller, and none runs on after an error."""
    return _in_threads(function, items) if uses_threads else map(function, items)


def _in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    pool = futures.ThreadPoolExecutor(_THREADS, "unskew request")
    results: deque[Callable[[], _Result]] = deque()
    try:
        for item in items:
            try:
                results.append(pool.submit(function, item).result)
            except RuntimeError:  # Python is exiting, and waits for a job that no one waited for
                results.append(partial(function, item))
            if len(results) > 2 * _THREADS:
                yield results.popleft()()
        while results:
            yield results.popleft()()
    finally:
        pool.shutdown(cancel_futures=True)
