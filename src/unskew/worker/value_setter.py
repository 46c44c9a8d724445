"""Gives a worker's copies of the user's modules the values that the job's caller had."""

import contextlib
import os
import pickle
import re
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

from unskew.caller.environment import JobEnvironment
from unskew.caller.lazy_values import LazyValues
from unskew.caller.module_sources import ModuleSource
from unskew.caller.module_state import ModuleValues, ObjectValue, ValuesOfModules, kind_of
from unskew.caller.module_values import MUTABLE, SCALARS, Value, describe, dump_plain, is_namespace
from unskew.caller.object_pickling import Name, dump_object
from unskew.caller.originals import is_replaced
from unskew.shuffle.pickling import Shipment
from unskew.worker.bindings import ABSENT, Binding, Changes, Unshipped, binding_of
from unskew.worker.object_setter import ObjectSetter, UnloadableError

# How source may assign to a name, or fill its container.
_ASSIGNS = r"\bglobal\b.*\b{0}\b|\bout=[\w.]*{0}\b|\.{0}\s*(:[^=\n]*)?=[^=]"
_FILLS = r"(\[.*\]\s*\S?=[^=]|\.(add|append|extend|fill|setdefault|update)\(|\..*inplace=)"
# Hashes of pairs of pickles that differ only in the order of sets, which is slow to find out.
_same_values: set[int] = set()


class ValueSetter:
    def __init__(self, environment: JobEnvironment, sources: Mapping[str, ModuleSource]) -> None:
        values: ValuesOfModules = pickle.loads(environment.values)
        self._pickled = values.modules
        self._sources, self._copies = sources, dict(environment.copies)
        self._changes = Changes()
        values_of = self._values_of = cache(lambda module: pickle.loads(values.modules[module]))
        self._setter = ObjectSetter(values_of, values.names, environment.blobs, self._changes)
        # The worker's object for each of the caller's plain ones, so that two names share one.
        self._objects: dict[int, Any] = {}
        # These run last, since a part may be another of the module's values.
        self._partly_set: list[Callable[[], None]] = []

    def apply(self, modules: Iterable[str], descriptors: Collection[int], lazy: LazyValues) -> None:
        """`descriptors` are the files that their imports opened, whose numbers must stay."""
        modules = [name for name in modules if name in self._pickled and name in sys.modules]
        earlier, objects = len(self._changes), dict(self._objects)
        while True:
            try:
                return self._apply(modules, descriptors, lazy)
            except UnloadableError:  # so the values that guard its loading must stay behind too
                self._changes.undo(keep=earlier)
                self._objects = dict(objects)
                self._partly_set.clear()
                self._setter.forget()

    def note_import(self) -> None:
        self._setter.forget()

    def undo(self) -> None:
        self._changes.undo()
        self._objects.clear()
        self._setter.begin_anew()

    def _apply(self, modules: list[str], descriptors: Collection[int], lazy: LazyValues) -> None:
        setter, differing = self._setter, []
        for module in modules:
            self._note_swapped_resources(module, lazy)
        objects = setter.survey(modules, lazy)
        for module in modules:
            for binding, value, is_changed in list(self._bindings(module, objects, lazy)):
                current = binding.get()
                if not is_changed:
                    self._objects.setdefault(value.identity, current)
                elif not (type(current) is int and current in descriptors):
                    differing.append((binding, value))
        places = {name: setter.binding(*name) for name in objects}
        # In place if it can be, for whatever else refers to the object.
        taken = set(map(id, [*self._objects.values(), *setter.own_objects()]))
        for binding, value in differing:
            with contextlib.suppress(ImportError):  # of a library that only the caller has
                self._assign(binding, value, taken)
        for name, found in objects.items():
            if (place := places[name]) and not setter.is_left(found):
                self._changes.rebind(place, setter.result(found))
        while self._partly_set:
            self._partly_set.pop()()

    def _note_swapped_resources(self, module: str, lazy: LazyValues) -> None:
        """One that the script had a function replace, as in `connect(path)`, counts as assigned."""
        values: ModuleValues = self._values_of(module)
        for name, value in values.objects.items():
            if _is_swapped(module, name, value):
                changed = {
                    other
                    for other, plain in values.plain.items()
                    if (binding := binding_of(module, other)) and not _holds(binding.get(), plain)
                }
                if not lazy.is_made_alike(module, name, changed):
                    values.objects[name] = value._replace(is_assigned=True)

    def _bindings(
        self, module: str, objects: Mapping[Name, ObjectValue], lazy: LazyValues
    ) -> Iterator[tuple[Binding, Value, bool]]:
        """Those of its plain values that travel. It settles which other values stay behind."""
        values: ModuleValues = self._values_of(module)
        setter, unmade = self._setter, set()
        for name, description in values.others.items():
            binding = setter.binding(module, name)
            if binding and describe(current := binding.get()) != description:
                unmade.add(name)
                if _is_simple(current) and self._is_callers_doing(module, name, current, lazy):
                    self._changes.rebind(binding, Unshipped(f"{module}.{name}", description))
        differing = {
            name: (value, binding)
            for name, value in values.objects.items()
            if (module, name) in objects and setter.differs(value)
            if (binding := setter.binding(module, name))
        }
        bindings = {name: found for name in values.plain if (found := setter.binding(module, name))}
        changed = {
            name for name in bindings if not _holds(bindings[name].get(), values.plain[name])
        }
        unmade |= {name for name, (value, _) in differing.items() if setter.is_left(value)}
        changed |= differing.keys() - unmade
        for name, (value, binding) in differing.items():
            current = binding.get()
            is_empty = isinstance(current, MUTABLE) and not current
            if name in unmade:
                self._leave_behind(module, name, value, binding, lazy)
            elif lazy.is_guard(module, name, Value(value.identity, b""), unmade, changed, is_empty):
                setter.leave(value, current)
        for name, binding in bindings.items():
            plain = values.plain[name]
            if name not in changed or not lazy.is_guard(module, name, plain, unmade, changed):
                yield binding, plain, name in changed

    def _leave_behind(
        self, module: str, name: str, value: ObjectValue, binding: Binding, lazy: LazyValues
    ) -> None:
        """The worker goes on with its own, unless the script has put something else there."""
        current, refusal = binding.get(), Unshipped(f"{module}.{name}", value.description)
        # Two processes may have resources of different types, such as standard output.
        is_callers = _is_simple(current) or not _is_resource(current)
        is_callers = is_callers and self._is_callers_doing(module, name, current, lazy)
        is_callers &= not (current is ABSENT and _has_descriptor(binding))
        is_other = describe(current) != value.description
        is_other |= self._setter.is_unloadable(value) and type(current) in MUTABLE
        if value.is_assigned or (is_callers and is_other):
            self._changes.rebind(binding, refusal)
        else:
            for_items = refusal if is_callers else None
            self._partly_set.append(partial(self._setter.set_parts, module, value, lazy, for_items))
        self._setter.leave(value, binding.get())

    def _is_callers_doing(
        self, module: str, dotted: str, current: object, lazy: LazyValues
    ) -> bool:
        """Whether the caller set the value, and not a function that workers run too.

        A lazy loader is such a function.
        """
        is_container = " of length " in describe(current)
        is_empty = current is None or describe(current).endswith(" of length 0")
        if is_empty and lazy.is_left_unmade(module, dotted, is_container):
            return True
        # Arrays and frames are passed around all the time, and seldom to be filled.
        if lazy.has_maker(module, dotted, isinstance(current, MUTABLE)):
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

    def _assign(self, binding: Binding, value: Value, taken: set[int]) -> None:
        current, new = binding.get(), self._objects.get(value.identity, ABSENT)
        if new is ABSENT and dump_plain(current) == value.pickled:  # through an object in it
            return
        if new is ABSENT or dump_plain(new) != value.pickled:
            new = pickle.loads(value.pickled)
            if self._names_a_copy(current, new):
                return
            if (new := _sharing_parts(current, new)) is current:
                _same_values.add(hash((dump_plain(current), value.pickled)))
            is_mutable = isinstance(current, MUTABLE) or is_namespace(current)
            is_free = id(current) not in taken or self._objects.get(value.identity) is current
            if is_mutable and is_free and type(current) is type(new) and current is not new:
                self._changes.refill(current, new)
                new = current
            self._objects[value.identity] = new
            taken.add(id(new))
        self._changes.rebind(binding, new)

    def _names_a_copy(self, current: object, callers: object) -> bool:
        """A path made from `__file__` must go on naming this machine's copy of the folder."""
        text = original = repr(current) if self._copies and dump_plain(current) else ""
        for folder, node_folder in self._copies.items():
            text = text.replace(node_folder.rstrip(os.sep), folder.rstrip(os.sep))
        return text != original and text == repr(callers)


def _is_simple(value: object) -> bool:
    return " of length " in describe(value) or dump_plain(value) is not None


def _is_swapped(module: str, name: str, value: ObjectValue) -> bool:
    """Whether the caller has another resource than its import made, and this worker has not."""
    is_resource = value.packed is None and value.attributes is None
    # One pool of threads gives the same results as another.
    if not (value.is_replaced and is_resource) or value.kind.startswith("concurrent."):
        return False
    if (own := binding_of(module, name)) is None or kind_of(own.get()) != value.kind:
        return False
    return not is_replaced((id(own.owner), own.attribute), own.get())


def _has_descriptor(binding: Binding) -> bool:
    """Such as a `cached_property`, which makes the attribute on first use."""
    found = (vars(base).get(binding.attribute) for base in type(binding.owner).__mro__)
    return any(hasattr(type(attribute), "__get__") for attribute in found)


def _is_resource(value: object) -> bool:
    is_stream = value is sys.stdout or value is sys.stderr
    return is_stream or dump_object(value, {}, Shipment(is_repeatable=True)) is None


def _has(text: bytes, *patterns: str) -> bool:
    return all(re.search(pattern.encode(), text) for pattern in patterns)


def _holds(current: object, value: Value) -> bool:
    pickled = dump_plain(current)
    return pickled == value.pickled or hash((pickled, value.pickled)) in _same_values


def _sharing_parts(current: Any, new: Any) -> Any:
    """`new`, with the worker's own objects for its unchanged parts, which others may refer to."""
    kind = type(new)
    if kind is not type(current) or kind in SCALARS:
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
        if type(member) not in SCALARS:
            by_pickle.setdefault(dump_plain(member), deque()).append(member)
    return [
        alike.popleft() if by_pickle and (alike := by_pickle.get(dump_plain(member))) else member
        for member in new
    ]
