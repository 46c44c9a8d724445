"""Follows what functions and the user's modules refer to, without running any of their code."""

import gc
import io
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any
from weakref import ReferenceType

from unskew.caller.modules import namespace_of
from unskew.shuffle.pickle_reducers import CACHED_FUNCTION, is_importable

SIZED = (dict, list, set, tuple, frozenset, deque)
# A longer container holds data, and is not looked into.
LONGEST_CONTAINER = 10_000
_LEAVES = {bool, bytes, complex, float, int, str, type(None), CodeType, FrameType, ReferenceType}
# Their objects fill caches of their own as they are used.
_SELF_CHANGING = ("logging", "pathlib", "pathlib._local")
_MOST_OBJECTS = 50_000


def held_objects(modules: Iterable[str]) -> list[Any]:
    """The objects that these modules hold, the nearest first, and not beyond other modules."""
    names = set(modules)
    level = [value for name in names for value in members(sys.modules[name]).values()]
    found: dict[int, Any] = {}
    while level and len(found) < _MOST_OBJECTS:
        current, level = level, []
        for obj in current:
            if id(obj) in found or _is_leaf(obj):
                continue
            if not _is_foreign(obj, names):
                found[id(obj)] = obj
                level += _parts(obj) if len(found) + len(level) < _MOST_OBJECTS else ()
    return list(found.values())


def named_objects(functions: object, modules: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """What `held_objects` finds, and what the functions hold, under each name that leads to it."""
    names = set(modules)
    waiting = deque([("", functions)])
    for module in sorted(names):
        waiting += ((f"{module}.{k}", value) for k, value in members(sys.modules[module]).items())
    seen: dict[int, Any] = {}
    while waiting and len(seen) < _MOST_OBJECTS:
        name, obj = waiting.popleft()
        if _is_leaf(obj):
            continue
        yield name, obj
        if id(obj) not in seen and not _is_foreign(obj, names):
            seen[id(obj)] = obj
            waiting += _named_parts(name, obj)


def members(namespace: ModuleType | type) -> dict[str, Any]:
    """Without those that Python adds as it goes, such as `__slotnames__`."""
    is_class = isinstance(namespace, type)
    attributes = vars(namespace) if is_class else namespace_of(namespace)
    return {
        name: value
        for name, value in list(attributes.items())
        if name != "_abc_impl" and (not name.startswith("__") or type(value) is FunctionType)
    }


def _is_foreign(obj: Any, modules: set[str]) -> bool:
    is_code = issubclass(type(obj), (type, FunctionType, CACHED_FUNCTION))
    is_elsewhere = is_code and obj.__module__ not in modules
    return is_elsewhere and (is_importable(obj) or obj.__module__ == "builtins")


def _is_leaf(obj: object) -> bool:
    kind = type(obj)
    if kind in _LEAVES or issubclass(kind, io.IOBase):
        return True
    # A watched generator refers to the worker's own state.
    return kind.__module__ in _SELF_CHANGING or kind.__module__ == "unskew.caller.random_generators"


def _parts(obj: Any) -> list[Any]:
    kind = type(obj)
    if kind is FunctionType:
        return [*(obj.__closure__ or ()), obj.__defaults__, obj.__kwdefaults__, vars(obj)]
    if issubclass(kind, type):
        return list(members(obj).values())
    if issubclass(kind, ModuleType) or (issubclass(kind, SIZED) and len(obj) > LONGEST_CONTAINER):
        return []
    return gc.get_referents(obj)


def _named_parts(name: str, obj: Any) -> Iterator[tuple[str, Any]]:
    if type(obj) is FunctionType:
        code = obj.__code__
        yield from zip(code.co_freevars, obj.__closure__ or (), strict=True)
        parameters = reversed(code.co_varnames[: code.co_argcount])
        yield from zip(parameters, reversed(obj.__defaults__ or ()), strict=False)
        yield from (obj.__kwdefaults__ or {}).items()
        if "__spec__" not in obj.__globals__:  # then it holds only what the script's functions use
            yield from (item for item in obj.__globals__.items() if not item[0].startswith("__"))
    elif isinstance(obj, type):
        yield from ((f"{obj.__name__}.{key}", value) for key, value in members(obj).items())
    elif not isinstance(obj, ModuleType):
        # The engine's own wrappers have no names that the user knows.
        is_ours = type(obj).__module__.startswith(("unskew.", "functools"))
        attributes: Mapping[str, Any] = {}
        if type(obj).__dictoffset__ and not is_ours:
            attributes = namespace_of(obj)
        if type(obj) is dict and not name:  # the keywords of a partial
            yield from ((str(key), value) for key, value in obj.items())
        yield from ((f"{name or type(obj).__name__}.{k}", value) for k, value in attributes.items())
        yield from ((name, value) for value in _parts(obj) if value is not attributes)
