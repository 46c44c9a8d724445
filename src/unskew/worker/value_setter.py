"""Gives a worker's copies of the user's modules the values that the job's caller had."""

import contextlib
import copy
import os
import pickle
import re
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

from unskew.caller.lazy_values import LazyValues
from unskew.caller.module_sources import ModuleSource
from unskew.caller.module_values import ModuleValues, Value, describe, dump_plain, is_namespace
from unskew.errors import ConfigError

_ABSENT = object()
_SCALARS = (bool, bytes, float, int, str, type(None))
_MUTABLE = (dict, list, set, deque)
# How source may assign to a name, or fill its container.
_ASSIGNS = r"\bglobal\b.*\b{0}\b|\bout=[\w.]*{0}\b|\.{0}\s*(:[^=\n]*)?=[^=]"
_FILLS = r"(\[.*\]\s*\S?=[^=]|\.(add|append|extend|fill|setdefault|update)\(|\..*inplace=)"
# Hashes of pairs of pickles that differ only in the order of sets, which is slow to find out.
_same_values: set[int] = set()


class _Binding(NamedTuple):
    """A name in a module, a class, a function or a namespace."""

    owner: Any
    attribute: str

    def get(self) -> Any:
        if type(self.owner) is FunctionType:
            return getattr(self.owner, self.attribute)
        return vars(self.owner).get(self.attribute, _ABSENT)

    def set(self, value: Any) -> None:
        if isinstance(self.owner, type | FunctionType):
            if value is _ABSENT:
                delattr(self.owner, self.attribute)
            else:
                setattr(self.owner, self.attribute, value)
        elif value is _ABSENT:
            vars(self.owner).pop(self.attribute, None)
        else:
            vars(self.owner)[self.attribute] = value


class Unshipped:
    """Stands for a value that the caller has set and that cannot travel. Any use of it raises."""

    def __init__(self, name: str, description: str) -> None:
        self._message = (
            f"the caller set `{name}` to {description}, but a module's values reach the workers "
            "only if they are plain and under 1 MB; pass it to the function, as in "
            "`functools.partial(fn, value=value)`, or let the module make it, on import or on "
            "first use"
        )

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ConfigError(self._message)

    __getattr__ = __call__ = __bool__ = __len__ = __iter__ = __contains__ = __getitem__ = _refuse
    __str__ = __format__ = __eq__ = __hash__ = __lt__ = __gt__ = __le__ = __ge__ = _refuse
    __add__ = __radd__ = __mul__ = __rmul__ = __reduce__ = _refuse


class ValueSetter:
    def __init__(
        self, pickled: bytes, sources: Mapping[str, ModuleSource], copies: Mapping[str, str]
    ) -> None:
        self._modules: dict[str, bytes] = pickle.loads(pickled)
        self._sources, self._copies = sources, copies
        self._undo: list[Callable[[], object]] = []
        # The worker's object for each of the caller's, so that two names still share one.
        self._objects: dict[int, Any] = {}

    def apply(self, modules: Iterable[str], descriptors: Collection[int], lazy: LazyValues) -> None:
        """`descriptors` are the files that their imports opened, whose numbers must stay."""
        differing = []
        bindings = [found for module in modules for found in self._bindings(module, lazy)]
        for binding, value, is_changed in bindings:
            current = binding.get()
            if not is_changed:
                self._objects.setdefault(value.identity, current)
            elif not (type(current) is int and current in descriptors):
                differing.append((binding, value))
        # In place if it can be, for whatever else refers to the object.
        taken = set(map(id, self._objects.values()))
        for binding, value in differing:
            with contextlib.suppress(ImportError):  # of a library that only the caller has
                self._assign(binding, value, taken)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
        self._objects.clear()

    def _bindings(self, module: str, lazy: LazyValues) -> Iterator[tuple[_Binding, Value, bool]]:
        if module not in self._modules or module not in sys.modules:
            return
        values: ModuleValues = pickle.loads(self._modules[module])
        unmade = set()
        for name, description in values.others.items():
            binding = _binding(module, name)
            if binding and describe(current := binding.get()) != description:
                unmade.add(name)
                if self._is_callers_doing(module, name, current, description, lazy):
                    self._rebind(binding, Unshipped(f"{module}.{name}", description))
        bindings = {name: binding for name in values.plain if (binding := _binding(module, name))}
        changed = {
            name for name in bindings if not _holds(bindings[name].get(), values.plain[name])
        }
        for name, binding in bindings.items():
            value = values.plain[name]
            if name not in changed or not lazy.is_guard(module, name, value, unmade, changed):
                yield binding, value, name in changed

    def _is_callers_doing(
        self, module: str, dotted: str, current: object, description: str, lazy: LazyValues
    ) -> bool:
        """Whether the caller set the value, and not a function that workers run too.

        A lazy loader is such a function.
        """
        is_replaced = type(current) is FunctionType and description.startswith("the function")
        is_container = " of length " in describe(current)
        if not (is_replaced or is_container or dump_plain(current)):
            return False
        is_empty = current is None or describe(current).endswith(" of length 0")
        if is_empty and lazy.is_left_unmade(module, dotted, is_container):
            return True
        # Arrays and frames are passed around all the time, and seldom to be filled.
        if lazy.has_maker(module, dotted, isinstance(current, _MUTABLE)):
            return False
        name = dotted.rpartition(".")[2]
        module_text = self._sources[module].text if module in self._sources else b""
        if _has(module_text, _ASSIGNS.format(name)) or _has(module_text, rf"\b{name}{_FILLS}"):
            return False
        stem = module.rpartition(".")[2]
        # Another module may have a container of its own by that name.
        elsewhere = rf"\b{stem}\b", rf"(?<![\w.])({stem}\.)?{name}{_FILLS}"
        texts = (source.text for source in self._sources.values() if name.encode() in source.text)
        return not (is_container and any(_has(text, *elsewhere) for text in texts))

    def _assign(self, binding: _Binding, value: Value, taken: set[int]) -> None:
        current, new = binding.get(), self._objects.get(value.identity, _ABSENT)
        if new is _ABSENT and dump_plain(current) == value.pickled:  # through an object in it
            return
        if new is _ABSENT or dump_plain(new) != value.pickled:
            new = pickle.loads(value.pickled)
            if self._names_a_copy(current, new):
                return
            if (new := _sharing_parts(current, new)) is current:
                _same_values.add(hash((dump_plain(current), value.pickled)))
            is_mutable = isinstance(current, _MUTABLE) or is_namespace(current)
            is_free = id(current) not in taken or self._objects.get(value.identity) is current
            if is_mutable and is_free and type(current) is type(new) and current is not new:
                self._undo.append(partial(_refill, current, copy.copy(current)))
                _refill(current, new)
                new = current
            self._objects[value.identity] = new
            taken.add(id(new))
        self._rebind(binding, new)

    def _names_a_copy(self, current: object, callers: object) -> bool:
        """A path made from `__file__` must go on naming this machine's copy of the folder."""
        text = original = repr(current) if self._copies and dump_plain(current) else ""
        for folder, node_folder in self._copies.items():
            text = text.replace(node_folder.rstrip(os.sep), folder.rstrip(os.sep))
        return text != original and text == repr(callers)

    def _rebind(self, binding: _Binding, value: object) -> None:
        self._undo.append(partial(binding.set, binding.get()))
        binding.set(value)


def _binding(module: str, name: str) -> _Binding | None:
    *path, attribute = name.split(".")
    owner: Any = sys.modules[module]
    for step in path:
        owner = vars(owner).get(step)
        if not isinstance(owner, type | FunctionType) and not is_namespace(owner):
            return None
    return _Binding(owner, attribute)


def _has(text: bytes, *patterns: str) -> bool:
    return all(re.search(pattern.encode(), text) for pattern in patterns)


def _holds(current: object, value: Value) -> bool:
    pickled = dump_plain(current)
    return pickled == value.pickled or hash((pickled, value.pickled)) in _same_values


def _sharing_parts(current: Any, new: Any) -> Any:
    """`new`, with the worker's own objects for its unchanged parts, which others may refer to."""
    kind = type(new)
    if kind is not type(current) or kind in _SCALARS:
        return new
    if dump_plain(current) == dump_plain(new):
        return current
    if kind in (set, frozenset):  # equal ones are pickled in any order
        new = kind(_workers_members(current, new))
        return current if new == current else new
    if isinstance(new, dict):
        items = list(zip(_workers_members(current, new), new.values(), strict=True))
        new.clear()
        for key, value in items:
            new[key] = _sharing_parts(current.get(key), value)
    elif kind in (list, tuple):
        members = _workers_members(current, new)
        new = kind([*map(_sharing_parts, current, members), *members[len(current) :]])
    elif is_namespace(new):
        vars(new).update(_sharing_parts(vars(current), dict(vars(new))))
    # It may have differed only in the order of a set inside it.
    return current if dump_plain(current) == dump_plain(new) else new


def _workers_members(current: Iterable[Any], new: Iterable[Any]) -> list[Any]:
    """Replaces members of `new` by equal ones of `current`, each of which is used only once."""
    by_pickle: dict[bytes | None, deque[Any]] = {}
    for member in current:
        if type(member) not in _SCALARS:
            by_pickle.setdefault(dump_plain(member), deque()).append(member)
    return [
        alike.popleft() if by_pickle and (alike := by_pickle.get(dump_plain(member))) else member
        for member in new
    ]


def _refill(target: Any, contents: Any) -> None:
    if not isinstance(target, _MUTABLE):
        target, contents = vars(target), vars(contents)
    target.clear()
    (target.extend if isinstance(target, list | deque) else target.update)(contents)
