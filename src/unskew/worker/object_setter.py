"""Gives a worker's copies of the user's modules the caller's values that are not plain.

The worker keeps its own object if that pickles as the caller's did, and otherwise loads the
caller's. An object of the user's class is kept too, and its attributes are set one by one.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from unskew.caller.blobs import BlobPacker, opened
from unskew.caller.lazy_values import LazyValues
from unskew.caller.module_state import ModuleValues, ObjectValue, kind_of
from unskew.caller.module_values import MUTABLE, SCALARS, has_no_slots, is_member, is_namespace
from unskew.caller.object_pickling import Dump, Name, dump_object, load_object
from unskew.scratch_paths import Extent
from unskew.shuffle.pickling import Shipment
from unskew.worker.bindings import ABSENT, Binding, Changes, Unshipped, binding_of


class UnloadableError(Exception):
    """The setter has noted the value, and will leave it behind on another try."""


class _Comparison(NamedTuple):
    own: object
    is_equal: bool
    counterparts: list[Any]  # for each of the caller's resources, the worker's or ABSENT


class ObjectSetter:
    """It lasts for a job. Each round of setting begins with `survey`."""

    def __init__(
        self,
        values_of: Callable[[str], ModuleValues],
        names: Mapping[int, Name],
        blobs: Mapping[str, Extent],
        changes: Changes,
    ) -> None:
        self._values_of, self._names, self._blobs, self._changes = values_of, names, blobs, changes
        # These are all by the identity of the caller's object.
        self._comparisons: dict[int, _Comparison] = {}
        self._loaded: dict[int, object] = {}
        self._unloadable: set[int] = set()
        self._own: dict[int, Any] = {}
        self._plain: dict[int, tuple[Binding, object]] = {}  # with what it held at first
        self._results: dict[int, object] = {}
        self._left: set[int] = set()  # those that stay behind
        self._unfinished: dict[int, bool] = {}  # with whether another has referred to it

    def forget(self) -> None:
        """An import may have changed any object."""
        self._comparisons.clear()
        self._loaded.clear()
        self.begin_anew()

    def begin_anew(self) -> None:
        self._own, self._plain, self._results, self._left, self._unfinished = {}, {}, {}, set(), {}

    def survey(self, modules: list[str], lazy: LazyValues) -> dict[Name, ObjectValue]:
        """Finds each value's counterpart. Returns the values that have a place in this worker."""
        values = {
            (module, name): value
            for module in modules
            for name, value in self._values_of(module).objects.items()
        }
        if not values:
            return {}
        plain = {(m, n): v for m in modules for n, v in self._values_of(m).plain.items()}
        # A plain value of a module has first claim, as it may be set in place.
        held = (binding_of(*key) for key in plain if "." not in key[1])
        claimed = {id(binding.get()) for binding in held if binding}
        claimed.update(map(id, self._own.values()))
        found: dict[Name, ObjectValue] = {}
        # Of two names that shared an object until the script assigned one, the other keeps it.
        for key in sorted(values, key=lambda key: (key[1].count("."), values[key].is_assigned)):
            if binding := self.binding(*key):
                value, current = found.setdefault(key, values[key]), binding.get()
                is_alike = id(current) not in claimed and kind_of(current) == value.kind
                if is_alike and current is not ABSENT and value.identity not in self._own:
                    self._own[value.identity] = current
                    claimed.add(id(current))
        for key, (identity, _) in plain.items():
            if identity in self._names and (binding := self.binding(*key)):
                self._plain.setdefault(identity, (binding, binding.get()))
        own = {identity: current for identity, (_, current) in self._plain.items()}
        names = {
            id(current): self._names[identity]
            for identity, current in (own | self._own).items()
            if identity in self._names
        }
        anchors: dict[int, tuple[Name, ObjectValue]] = {}
        for key, value in found.items():
            if value.identity not in self._results:
                anchors.setdefault(value.identity, (key, value))
        for _, value in anchors.values():
            self._compare(value, names)
        self._left |= {
            value.identity for key, value in anchors.values() if self._lacks(key, value, lazy)
        }
        return found

    def binding(self, module: str, name: str) -> Binding | None:
        """None for an attribute of an object that is not the counterpart of the caller's."""
        binding = binding_of(module, name)
        parent = self._values_of(module).objects.get(name.rpartition(".")[0])
        if binding and parent and self._own.get(parent.identity) is not binding.owner:
            return None
        return binding

    def own_objects(self) -> Iterable[object]:
        return self._own.values()

    def is_left(self, value: ObjectValue) -> bool:
        """Whether the worker can neither use its own object nor load the caller's."""
        return value.identity in self._left

    def differs(self, value: ObjectValue) -> bool:
        return not (self._is_set_by_parts(value) or self._is_equal(value))

    def leave(self, value: ObjectValue, instead: object) -> None:
        """Other values that refer to it get `instead`."""
        self._left.add(value.identity)
        self._results.setdefault(value.identity, instead)

    def result(self, value: ObjectValue) -> object:
        """The worker's object for the caller's, which it makes or changes if need be."""
        identity = value.identity
        own = self._own.get(identity, ABSENT)
        if identity in self._unfinished:  # two values refer to each other
            self._unfinished[identity] = True
            return own
        if identity not in self._results:
            self._unfinished[identity] = False
            result = self._made(value, own)
            if self._unfinished.pop(identity) and result is not own:
                kind = type(own)
                if not (kind is type(result) and kind.__dictoffset__ and has_no_slots(kind)):
                    self._unloadable.add(identity)
                    raise UnloadableError
                self._changes.refill(own, result)  # since the other value now refers to `own`
                result = own
            self._results[identity] = result
        return self._results[identity]

    def is_unloadable(self, value: ObjectValue) -> bool:
        return value.identity in self._unloadable

    def set_parts(
        self, module: str, value: ObjectValue, lazy: LazyValues, refusal: Unshipped | None
    ) -> None:
        """Of a value that stays behind, sets the parts that have nothing to do with its resources.

        `refusal` takes the place of an item that is a resource which only the caller has.
        """
        own = self._own.get(value.identity)
        if own is None or value.packed is None or self.is_unloadable(value):
            return
        waiting, seen = [(own, self._load(value))], set()
        for own, new in waiting:
            if id(own) in seen or type(own) is not type(new):
                continue
            seen.add(id(own))
            ours, theirs = _parts_of(own), _parts_of(new)
            if isinstance(own, list | tuple) and len(ours) != len(theirs):
                continue
            unmade = {key for key, part in theirs.items() if _has_resource(part)}
            home = type(own).__module__ if is_namespace(own) else module
            for key, part in theirs.items():
                if key not in unmade:
                    if not lazy.is_guard_key(home, key, part, unmade):
                        ours[key] = part
                elif refusal is not None and type(part) is Unshipped and len(seen) == 1:
                    ours[key] = refusal
                else:
                    waiting.append((ours.get(key), part))
            if is_namespace(own):
                for key, part in ours.items():
                    self._changes.rebind(Binding(own, key), part)
            elif isinstance(own, dict | list):
                self._changes.refill(own, ours if isinstance(own, dict) else ours.values())

    def _compare(self, value: ObjectValue, names: Mapping[int, Name]) -> None:
        own, known = self._own.get(value.identity, ABSENT), self._comparisons.get(value.identity)
        # If it was equal, another job may have written to it since.
        if known is not None and known.own is own and not known.is_equal:
            return
        self._loaded.pop(value.identity, None)
        if value.packed is None:
            is_equal = own is not ABSENT and not value.is_assigned
            self._comparisons[value.identity] = _Comparison(own, is_equal, [])
            return
        is_wanted = own is not ABSENT and not self._is_set_by_parts(value)
        dump = dump_object(own, names, Shipment(is_repeatable=True)) if is_wanted else None
        counterparts = _counterparts(value, dump)
        is_equal = (
            dump is not None
            and list(map(id, counterparts)) == list(map(id, dump.resource_objects))
            and BlobPacker().pack(dump.pickled) == value.packed
        )
        self._comparisons[value.identity] = _Comparison(own, is_equal, counterparts)

    def _is_set_by_parts(self, value: ObjectValue) -> bool:
        return value.attributes is not None and value.identity in self._own

    def _is_equal(self, value: ObjectValue) -> bool:
        return value.identity in self._comparisons and self._comparisons[value.identity].is_equal

    def _counterparts_of(self, value: ObjectValue) -> list[Any]:
        known = self._comparisons.get(value.identity)
        return known.counterparts if known else [ABSENT] * len(value.resources)

    def _lacks(
        self, key: Name, value: ObjectValue, lazy: LazyValues, outer: tuple[Name, ...] = ()
    ) -> bool:
        if value.identity in self._unloadable:
            return True
        if not self.differs(value) or key in outer:
            return False
        pairs = zip(value.resources, self._counterparts_of(value), strict=True)
        missing = [resource for resource, counterpart in pairs if counterpart is ABSENT]
        if value.packed is None or any(resource.spare is None for resource in missing):
            return True
        # One that each worker makes on first use gives other numbers in each.
        is_random = not value.is_assigned and any(resource.is_generator for resource in missing)
        if is_random and any(lazy.has_maker(*name, True) for name in (*outer, key)):
            return True
        others = ((name, self._values_of(name[0]).objects.get(name[1])) for name in value.names)
        return any(
            self._lacks(name, other, lazy, (*outer, key))
            for name, other in others
            if other and other.identity not in self._own
        )

    def _made(self, value: ObjectValue, own: Any) -> object:
        if self._is_set_by_parts(value):
            for name, attribute in list(vars(own).items()):
                if name not in (value.attributes or ()) and is_member(name, attribute):
                    self._changes.rebind(Binding(own, name), ABSENT)
            return own
        if self._is_equal(value) and all(map(self._is_kept, value.names)):
            for name, pickled in value.assigned_attributes.items():
                self._changes.set_attribute(own, name, pickle.loads(pickled))
            return own
        new = self._load(value)
        is_usual = isinstance(own, MUTABLE) and type(own).__module__ in ("builtins", "collections")
        rules = "default_factory", "maxlen"
        if is_usual and all(getattr(own, rule, None) == getattr(new, rule, None) for rule in rules):
            self._changes.refill(own, new)
            return own
        return new

    def _is_kept(self, name: Name) -> bool:
        values = self._values_of(name[0])
        if name[1] in values.objects:
            return self._named(name) is self._own.get(values.objects[name[1]].identity)
        return self._named(name) is self._plain[values.plain[name[1]].identity][1]

    def _named(self, name: Name) -> object:
        values = self._values_of(name[0])
        if name[1] in values.objects:
            return self.result(values.objects[name[1]])
        plain = values.plain[name[1]]
        if plain.identity in self._plain:
            return self._plain[plain.identity][0].get()
        if plain.identity not in self._loaded:
            self._loaded[plain.identity] = pickle.loads(plain.pickled)
        return self._loaded[plain.identity]

    def _load(self, value: ObjectValue) -> Any:
        counterparts = list(self._counterparts_of(value))
        others = {name: self._named(name) for name in value.names}

        def find(wanted: Name | int) -> object:
            if not isinstance(wanted, int):
                return others[wanted]
            if counterparts[wanted] is ABSENT:
                label, spare, _ = value.resources[wanted]
                counterparts[wanted] = pickle.loads(spare) if spare else Unshipped("", label)
            return counterparts[wanted]

        if value.identity not in self._loaded:
            assert value.packed is not None
            file, buffers = opened(value.packed, self._blobs)
            try:
                with file:
                    self._loaded[value.identity] = load_object(file, buffers, find)
            except Exception:
                self._unloadable.add(value.identity)
                raise UnloadableError from None
        return self._loaded[value.identity]


def _counterparts(value: ObjectValue, dump: Dump | None) -> list[Any]:
    """Resources with one label are matched in order, if both processes have as many of them."""
    own, callers = defaultdict(list), defaultdict(list)
    for resource, obj in zip(dump.resources, dump.resource_objects, strict=True) if dump else ():
        own[resource.label].append(obj)
    for number, (label, spare, is_generator) in enumerate(value.resources):
        # What the script has put there is not what the module made.
        if not (value.is_assigned and (spare is None or is_generator)):
            callers[label].append(number)
    found = [ABSENT] * len(value.resources)
    for label, numbers in callers.items():
        if len(numbers) == len(own[label]):
            for number, obj in zip(numbers, own[label], strict=True):
                found[number] = obj
    return found


def _parts_of(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, list | tuple):
        return dict(enumerate(holder))
    return dict(
        holder if isinstance(holder, dict) else vars(holder) if is_namespace(holder) else {}
    )


def _has_resource(entry: object) -> bool:
    if type(entry) in SCALARS:
        return False
    dump = dump_object(entry, {}, Shipment(is_repeatable=True))
    return dump is None or any(resource.spare is None for resource in dump.resources)
