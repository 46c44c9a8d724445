"""Notices steps that tell each other things outside their records.

A generator may set a variable that a later step reads, or yield inside `with chdir(folder)`. Such
steps are right only while they take turns in one process, so their records must not be handed over.
A false alarm costs only time.
"""

import gc
import os
import sys
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import islice
from operator import is_
from threading import local
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from unskew.caller.bytecode import all_names
from unskew.caller.modules import is_user_code, is_user_path, namespace_of
from unskew.caller.settings import current_settings

# So that a large lookup table costs little, only the first of its items are looked at.
_MOST_ITEMS = 64
_MOST_OF_FUNCTION = 2000  # objects and variables
_LEAVES = frozenset({type(None), bool, int, float, str, bytes})


class _Variable(NamedTuple):
    namespace: Any
    name: str


class Snapshot:
    """What the nearest `most` objects and variables that a value leads to hold now."""

    def __init__(self, value: object, most: int = _MOST_OF_FUNCTION) -> None:
        self.names: set[str] = set()  # that the user's code among them uses
        self.held: dict[Hashable, tuple[Any, object, list[Any]]] = {}
        waiting, namespaces = deque([value]), list[Any]()
        while waiting and len(self.held) < most:
            holder = waiting.popleft()
            key = (id(holder.namespace), holder.name) if type(holder) is _Variable else id(holder)
            if type(holder) in _LEAVES or key in self.held:
                continue
            self.held[key] = holder, *(look := _look_at(holder))
            waiting += look[1]
            if type(holder) is FunctionType and is_user_code(holder.__code__):
                self.names |= (names := all_names(holder.__code__))
                waiting += _variables([holder.__globals__, *namespaces], names)
            elif type(holder) is ModuleType and _is_users(namespace := namespace_of(holder)):
                namespaces.append(namespace)
                waiting += _variables([namespace], self.names)

    def changed(self, keys: Iterable[Hashable] | None = None) -> list[object]:
        found = []
        for key in self.held if keys is None else keys:
            holder, summary, items = self.held[key]
            summary_now, items_now = _look_at(holder)
            if summary != summary_now or not all(map(is_, items, items_now)):
                found.append(holder)
        return found


class SharedState:
    """What several of a job's functions can reach, and the settings of their process."""

    def __init__(self, functions: Sequence[object]) -> None:
        reached = list(map(Snapshot, functions))
        users = Counter(key for snapshot in reached for key in snapshot.held)
        self._shared = [(each, [key for key in each.held if users[key] > 1]) for each in reached]
        # Many libraries set variables as they are imported, which means nothing to another step.
        self._uses_variables = any(each.names & {"environ", "getenv"} for each in reached)
        self._settings = self._settings_now()

    def has_changed(self) -> bool:
        now = self._settings_now()
        return any(now.get(name) != before for name, before in self._settings.items()) or any(
            snapshot.changed(keys) for snapshot, keys in self._shared
        )

    def _settings_now(self) -> dict[str, object]:
        # Imports add filters of warnings.
        settings: dict[str, object] = {**current_settings(), "warnings": None}
        with suppress(OSError):
            settings["folder"] = os.getcwd()
        return settings | {"variables": self._uses_variables and dict(os.environ)}


def _variables(namespaces: list[Any], names: set[str]) -> list[_Variable]:
    return [_Variable(namespace, name) for namespace in namespaces for name in sorted(names)]


def _is_users(namespace: dict[str, Any]) -> bool:
    return bool(path := namespace.get("__file__")) and is_user_path(str(path))


def _is_users_class(kind: type) -> bool:
    """One that came by value may name a module that this process lacks."""
    module = sys.modules.get(name := kind.__module__)
    return name == "__main__" or type(module) is not ModuleType or _is_users(namespace_of(module))


def _look_at(holder: Any) -> tuple[object, list[Any]]:
    """A summary to compare by value, and items to compare by identity. It runs no user code."""
    kind = type(holder)
    if kind is _Variable:
        return None, [holder.namespace.get(holder.name)]
    if kind is CellType:
        with suppress(ValueError):
            return True, [holder.cell_contents]
    elif kind is FunctionType:
        return None, [*(holder.__closure__ or ()), holder.__defaults__, holder.__kwdefaults__]
    elif kind is MethodType:
        return None, [holder.__self__, holder.__func__]
    elif kind is partial:
        return None, [holder.func, holder.args, holder.keywords]
    elif kind is ContextVar:
        return None, [holder.get(None)]
    elif kind is bytearray:
        return holder[:_MOST_ITEMS], []
    elif kind.__name__ == "ndarray":
        return holder.flat[:_MOST_ITEMS].tobytes(), []
    elif issubclass(kind, dict):
        return dict.__len__(holder), list(islice(dict.values(holder), _MOST_ITEMS))
    elif issubclass(kind, type):
        if _is_users_class(holder):
            return None, [*holder.__bases__, *vars(holder).values()]
    elif base := next((b for b in (list, tuple, set, deque) if issubclass(kind, b)), None):
        return base.__len__(holder), list(islice(base.__iter__(holder), _MOST_ITEMS))
    elif kind in (SimpleNamespace, local) or _is_users_class(kind):
        with suppress(AttributeError):
            return None, [kind, holder.__dict__ if kind is local else namespace_of(holder)]
        return None, gc.get_referents(holder)
    return None, []
