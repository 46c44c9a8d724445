"""Row operations, which fuse into the task before them."""

import os
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain
from operator import call
from typing import Any, Literal, NamedTuple, cast

from unskew.operators.user_objects import class_to_build, has_method, method_of, objects_behind
from unskew.operators.user_objects import is_callable_class as is_callable_class
from unskew.shuffle.lazy_results import is_kept

Function = Callable[..., Any]


def needs_closing(operation: object) -> bool:
    """Takes a row operation, a shuffle or a plain function."""
    if isinstance(operation, RowOperation):
        return has_method(operation.function, "close")
    functions = [operation] if callable(operation) else vars(operation).values()
    return any(has_method(function, "close") for function in functions if callable(function))


class Flattened(chain[Any]):
    """A chain that a kernel may take apart, to loop over the iterables itself."""

    iterables: Iterator[Iterable[Any]]

    @classmethod
    def of(cls, iterables: Iterator[Iterable[Any]]) -> "Flattened":
        flattened = cast(Flattened, cls.from_iterable(iterables))
        flattened.iterables = iterables
        return flattened


class _Methods(NamedTuple):
    flush: Callable[[], object] | None
    close: Callable[[], object] | None


class Instances:
    """The user's objects that one job has in one worker process."""

    def __init__(self, build: Callable[[Function], Function] = call) -> None:
        self._build = build
        # By which the job knows whether what passed through these objects was closed.
        self.holder = os.urandom(8).hex()
        self._built: dict[Function, Function] = {}
        self._held: dict[str, Any] = {}
        self._broadcasts: dict[str, Any] = {}
        # By the id of an object: those that are not closed, and those that the task has used.
        self._open: dict[int, _Methods] = {}
        self._used: dict[int, _Methods] = {}

    def built(self) -> list[Function]:
        return list(self._built.values())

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
        """What the running task should call."""
        if class_to_build(function) is None:
            self.use(function)
            return function
        if function not in self._built:
            self._built[function] = self._build(function)
        self._note(self._built[function], is_built=True)
        return self._built[function]

    def use(self, function: object) -> None:
        """The running task passes records through it."""
        for instance in objects_behind(function):
            self._note(instance, is_built=False)

    def _note(self, instance: object, is_built: bool) -> None:
        if (methods := self._open.get(id(instance))) is None:
            methods = _Methods(*(method_of(instance, name, is_built) for name in _Methods._fields))
        self._open[id(instance)] = self._used[id(instance)] = methods

    def flush(self) -> str | None:
        """Ends a task. Returns the holder if the task's work is safe only once that is closed."""
        used, self._used = self._used.values(), {}
        for methods in used:
            if methods.flush is not None:
                methods.flush()
        return self.holder if any(own.close and not own.flush for own in used) else None

    def abandon_task(self) -> None:
        self._used = {}

    def close(self) -> None:
        """Closes them all, even if one raises."""
        try:
            self.flush()
        finally:
            closes = [methods.close for methods in self._open.values() if methods.close]
            self._open, self._built = {}, {}
            _call_all(closes)


def _call_all(functions: list[Callable[[], object]]) -> None:
    """The last first. An ExitStack would put its own frames into the user's traceback."""
    if functions:
        try:
            functions.pop()()
        finally:
            _call_all(functions)


class RowOperation(NamedTuple):
    kind: Literal["map", "flat_map", "filter", "task"]  # the last is run by a `TaskRow`
    function: Function

    def apply(self, records: Iterator[Any], instances: Instances) -> Iterator[Any]:
        # The built-in map and filter would take a StopIteration from the function for the end of
        # the data. A generator turns it into an error.
        function = instances.resolve(self.function)
        if self.kind == "filter":
            return (r for r in records if (kept := function(r)) and (kept is True or is_kept(kept)))
        results = (function(record) for record in records)
        return Flattened.of(results) if self.kind == "flat_map" else results
