"""The user's objects in a worker: built once for each job, flushed after each task, and closed."""

import os
import threading
import time
from collections.abc import Callable, Container
from functools import partial
from operator import call
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NamedTuple

from unskew.lazy import LazyModule
from unskew.operators.user_objects import class_to_build, method_of, objects_behind

if TYPE_CHECKING:
    from unskew.operators import event_loop
    from unskew.operators.event_loop import EventLoop
else:
    event_loop = LazyModule("unskew.operators.event_loop")  # asyncio is slow to import

Function = Callable[..., Any]


class _Methods(NamedTuple):
    flush: Callable[[], object] | None
    close: Callable[[], object] | None


class Instances:
    """The user's objects that one job has in one worker process."""

    def __init__(self, build: Callable[[Function], Function] = call) -> None:
        self._build = build
        # Names these objects to the driver, which tracks whether they have been closed.
        self.holder = os.urandom(8).hex()
        self._built: dict[Function, Function] = {}
        self._held: dict[str, Any] = {}
        self._broadcasts: dict[str, Any] = {}
        self._loop: EventLoop | None = None
        self._loop_lock = threading.Lock()
        # By the id of an object: those that are not closed, and those that the task has used.
        self._open: dict[int, _Methods] = {}
        self._used: dict[int, _Methods] = {}

    def built(self) -> list[Function]:
        return list(self._built.values())

    def held(self, name: str, make: Callable[[], Any]) -> Any:
        """Returns something that the job's tasks on this worker share, making it the first time."""
        if name not in self._held:
            self._held[name] = make()
        return self._held[name]

    def event_loop(self, start: "Callable[[], EventLoop]") -> "EventLoop":
        with self._loop_lock:
            self._loop = self._loop or start()
            return self._loop

    def broadcast(self, path: str, make: Callable[[], Any]) -> Any:
        if path not in self._broadcasts:
            self._broadcasts[path] = make()
        return self._broadcasts[path]

    def keep_broadcasts(self, paths: Container[str]) -> None:
        """Drops all others, or a long chain of joins would hold all its small sides at once."""
        self._broadcasts = {
            path: index for path, index in self._broadcasts.items() if path in paths
        }

    def resolve(self, function: Function) -> Function:
        """Returns what the task should call: the function, or the instance of a callable class."""
        if class_to_build(function) is None:
            self.use(function)
            return function
        if function not in self._built:
            self._built[function] = self._build(function)
        self._note(self._built[function], is_built=True)
        return self._built[function]

    def use(self, function: object) -> None:
        """Notes that the task calls this function, so the objects behind it must be flushed."""
        for instance in objects_behind(function):
            self._note(instance, is_built=False)

    def _note(self, instance: object, is_built: bool) -> None:
        if (methods := self._open.get(id(instance))) is None:
            methods = _Methods(*(method_of(instance, name, is_built) for name in _Methods._fields))
        self._open[id(instance)] = self._used[id(instance)] = methods

    @property
    def awaits_close(self) -> bool:
        """Whether the task's work is safe only once an object that it has used is closed."""
        return any(methods.close and not methods.flush for methods in self._used.values())

    def flush(self) -> str | None:
        """Ends a task. Returns the holder if it `awaits_close`."""
        holder = self.holder if self.awaits_close else None
        used, self._used = self._used.values(), {}
        for methods in used:
            if methods.flush is not None:
                self._finish(methods.flush)
        return holder

    def abandon_task(self) -> None:
        self._used = {}

    def close(self) -> None:
        """Closes them all, even if one raises."""
        try:
            self.flush()
        finally:
            closes = [methods.close for methods in self._open.values() if methods.close]
            self._open, self._built = {}, {}
            _call_all([self._close_loop, *(partial(self._finish, close) for close in closes)])

    def _finish(self, method: Callable[[], object]) -> None:
        if isinstance(result := method(), CoroutineType):
            self.event_loop(partial(event_loop.EventLoop, time.monotonic)).awaited(result)

    def _close_loop(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            loop.close()


def _call_all(functions: list[Callable[[], object]]) -> None:
    """Calls the last first. An ExitStack would put its frames into the user's traceback."""
    if functions:
        try:
            functions.pop()()
        finally:
            _call_all(functions)
