"""Row operations, which fuse into the task before them."""

from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain
from typing import Any, Literal, NamedTuple, cast

Function = Callable[..., Any]


def is_callable_class(function: object) -> bool:
    """True of a class that defines `__call__`, and not of one such as `int`."""
    return isinstance(function, type) and any("__call__" in vars(cls) for cls in function.__mro__)


def needs_closing(function: object) -> bool:
    function = function.function if isinstance(function, RowOperation) else function
    return is_callable_class(function) and hasattr(function, "close")


class Flattened(chain[Any]):
    """A chain that a kernel may take apart, to loop over the iterables itself."""

    iterables: Iterator[Iterable[Any]]

    @classmethod
    def of(cls, iterables: Iterator[Iterable[Any]]) -> "Flattened":
        flattened = cast(Flattened, cls.from_iterable(iterables))
        flattened.iterables = iterables
        return flattened


class Instances:
    """The callable classes of one job, built once in each worker."""

    def __init__(self) -> None:
        self._built: dict[Function, Function] = {}
        self._held: dict[str, Any] = {}
        self._broadcasts: dict[str, Any] = {}

    def held(self, name: str, make: Callable[[], Any]) -> Any:
        """Something that the job's tasks on this worker share, such as its shipped files."""
        if name not in self._held:
            self._held[name] = make()
        return self._held[name]

    def broadcast(self, path: str, make: Callable[[], Any]) -> Any:
        if path not in self._broadcasts:
            self._broadcasts[path] = make()
        return self._broadcasts[path]

    def keep_broadcasts(self, paths: Container[str]) -> None:
        """And no others, or a long chain of joins would hold all its sides at once."""
        self._broadcasts = {path: own for path, own in self._broadcasts.items() if path in paths}

    def resolve(self, function: Function) -> Function:
        if not is_callable_class(function):
            return function
        if function not in self._built:
            self._built[function] = function()
        return self._built[function]

    def close(self) -> None:
        """Closes them all, even if one raises."""
        if self._built:
            _, instance = self._built.popitem()
            try:
                if hasattr(instance, "close"):
                    instance.close()
            finally:
                self.close()


class RowOperation(NamedTuple):
    kind: Literal["map", "flat_map", "filter", "task"]  # the last is run by a `TaskRow`
    function: Function

    def apply(self, records: Iterator[Any], instances: Instances) -> Iterator[Any]:
        # The built-in map and filter would take a StopIteration from the function for the end of
        # the data. A generator turns it into an error.
        function = instances.resolve(self.function)
        if self.kind == "filter":
            return (record for record in records if function(record))
        results = (function(record) for record in records)
        return Flattened.of(results) if self.kind == "flat_map" else results
