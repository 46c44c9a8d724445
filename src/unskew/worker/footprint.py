"""Tells whether a job has changed its worker's process, which then serves no other job.

Undoing a change is not always possible, as with a thread or a lower limit, and would take the job's
unwritten buffers with it. A false alarm costs only the start of another process.
"""

import gc
import locale
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterable
from itertools import chain
from operator import eq, is_
from types import FunctionType, ModuleType
from typing import Any

from unskew.caller.modules import attributes_of, namespace_of
from unskew.caller.references import LONGEST_CONTAINER, SIZED, held_objects, members
from unskew.caller.settings import SETTINGS, settings_of

_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]
_SIGNALS = [
    signal.Signals[f"SIG{n}"] for n in ("ALRM", "CHLD", "HUP", "INT", "PIPE", "TERM", "USR1")
]
# A task raises the limit on recursion as far as this by itself.
_DEEPEST_TASK = 3000


def _process_settings() -> object:
    os.umask(umask := os.umask(0o077))
    warnings = sys.modules.get("warnings")
    return (
        umask,
        os.getpriority(os.PRIO_PROCESS, 0),
        list(map(resource.getrlimit, _LIMITS)),
        list(map(signal.getsignal, _SIGNALS)),
        signal.getitimer(signal.ITIMER_REAL) != (0, 0),
        locale.setlocale(locale.LC_ALL),
        threading.active_count(),
        gc.isenabled(),
        max(_DEEPEST_TASK, sys.getrecursionlimit()),
        (sys.gettrace(), sys.getprofile()),
        # Libraries add filters when they are imported, but not such as change a result.
        [rule for rule in warnings.filters if rule[0] == "error"] if warnings else [],
    )


# The filters of warnings are among the process's settings.
_WITH_SETTINGS = {*SETTINGS, "logging"} - {"warnings"}


class Footprint:
    """The process as it is now: its settings, the user's modules, and the libraries in use."""

    def __init__(self, modules: Iterable[str], libraries: Iterable[str]) -> None:
        modules = list(modules)
        self._namespaces = [sys.modules[name] for name in modules]
        self._containers: list[Any] = []
        self._long: list[Any] = []
        self._libraries = {"builtins", "sys", *libraries}
        for obj in held_objects(modules):
            kind = type(obj)
            if issubclass(kind, type):
                self._namespaces.append(obj)
            elif issubclass(kind, ModuleType):
                self._libraries.add(namespace_of(obj).get("__name__", ""))
            elif issubclass(kind, SIZED) and len(obj) > LONGEST_CONTAINER:
                self._long.append(obj)
            elif kind is not FunctionType:
                self._containers.append(obj)
        self._libraries -= {*modules, "__main__"}
        self._held, self._settings = self._held_now(), self._settings_now()
        self._library_settings: dict[str, object] = {}
        self._library_names: dict[str, dict[str, Any]] = {}
        # The latest contents in which no change was found. A value that a library drops lives on
        # in here until its task ends.
        self._cleared: list[Any] = []
        for name in (self._libraries | _WITH_SETTINGS) & sys.modules.keys():
            self.add_library(name)

    def watches(self, library: str) -> bool:
        return library in self._libraries or library in _WITH_SETTINGS

    def add_library(self, name: str) -> None:
        module: Any = sys.modules.get(name)
        if not issubclass(type(module), ModuleType):
            return
        if name in _WITH_SETTINGS:
            self._library_settings[name] = _settings_of(name)
        if name in self._libraries:
            self._library_names[name], self._cleared = _public_values(module), []

    def has_changed(self) -> bool:
        return (
            self._settings != self._settings_now()
            or any(
                before != _settings_of(name)
                for name, before in self._library_settings.copy().items()
            )
            or self._has_changed_values()
        )

    def _has_changed_values(self) -> bool:
        libraries = self._library_names.copy()
        if not libraries.keys() <= sys.modules.keys():
            return True
        # This runs after every task. Filtering the names takes a millisecond, and is seldom needed.
        contents = self._contents(libraries)
        if _are_same(self._cleared, contents):
            return False
        if _are_same(self._held, self._held_now()) and all(
            _is_unpatched(sys.modules[name], before) for name, before in libraries.items()
        ):
            self._cleared = contents
            return False
        return True

    def _contents(self, libraries: Iterable[str]) -> list[Any]:
        """Every name and value, also those whose change does not count."""
        holders = [*self._namespaces, *map(sys.modules.__getitem__, libraries)]
        namespaces = list(map(attributes_of, holders))
        values = [namespace.values() for namespace in namespaces]
        return list(chain(*namespaces, *values, gc.get_referents(*self._containers)))

    def _held_now(self) -> list[Any]:
        values = (value for each in self._namespaces for value in members(each).values())
        return [value for value in values if not _is_module(value)] + gc.get_referents(
            *self._containers
        )

    def _settings_now(self) -> object:
        return _process_settings(), list(map(len, self._long))


def _settings_of(library: str) -> object:
    if library != "logging":
        return settings_of(library)
    root = getattr(sys.modules.get(library), "root", None)
    return root and (root.level, list(root.handlers), root.manager.disable)


def _public_values(module: ModuleType) -> dict[str, Any]:
    attributes = list(namespace_of(module).items())
    return {name: value for name, value in attributes if name[:1] != "_" and not _is_module(value)}


def _is_unpatched(module: ModuleType, before: dict[str, Any]) -> bool:
    now = _public_values(module)
    # A module with `__getattr__` gains names as they are first used.
    is_lazy = "__getattr__" in namespace_of(module)
    # `time.tzset` makes its values anew. The first `strptime` calls it, as does importing pandas.
    is_same = eq if module is time else is_
    is_kept = all(is_same(now.get(name), value) for name, value in before.items())
    return is_kept and (is_lazy or len(now) == len(before))


def _is_module(value: object) -> bool:
    """Modules are ignored, since a package gains an attribute for each imported submodule."""
    return issubclass(type(value), ModuleType)


def _are_same(before: list[Any], now: list[Any]) -> bool:
    return len(before) == len(now) and all(map(is_, before, now))
