"""The values of the user's own modules, as a job takes them along.

Plain values always travel. Any other may be large, so it travels only if the job can reach it.
"""

import contextlib
import pickle
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from unskew.caller.assignments import Place, script_assignments
from unskew.caller.blobs import BlobPacker, Packed
from unskew.caller.module_sources import defined_functions
from unskew.caller.module_values import (
    MUTABLE,
    Member,
    Value,
    describe,
    dump_plain,
    has_members,
    has_no_slots,
    is_namespace,
    members,
)
from unskew.caller.modules import namespace_of, user_files
from unskew.caller.object_pickling import Name, Resource, dump_object
from unskew.caller.originals import is_original, is_replaced
from unskew.caller.reachable import Reachable
from unskew.shuffle.pickling import Shipment


class ObjectValue(NamedTuple):
    """A value that is not plain. See `object_pickling`."""

    identity: int  # equal for two names of one object
    kind: str  # its class
    description: str
    packed: Packed | None  # None if it is a resource
    names: list[Name]
    resources: list[Resource]
    is_assigned: bool  # by the script, as far as its code tells
    is_replaced: bool  # by any code, since its module's import
    # Those that are listed as values of their own, if they are all its state.
    attributes: list[str] | None
    # Of a resource, those with plain values that the script may have set, pickled.
    assigned_attributes: dict[str, bytes]


class ModuleValues(NamedTuple):
    plain: dict[str, Value]
    objects: dict[str, ObjectValue]
    # What the caller has under each other name, as `describe` gives it.
    others: dict[str, str]


class ValuesOfModules(NamedTuple):
    # A `ModuleValues` for each module, pickled apart: a worker imports only some of them.
    modules: dict[str, bytes]
    # By identity, the name under which a pickle refers to a value.
    names: dict[int, Name]


class ModuleState:
    def __init__(self, functions: Iterable[object], shipment: Shipment, packer: BlobPacker) -> None:
        self._functions = [*functions, *shipment.callables.values()]
        self._shipment, self._packer = shipment, packer
        self.members = {module: list(_with_closures(module)) for module in user_files()}
        self._names: dict[int, Name] = {}
        for module, found in self.members.items():
            for name, _, value, pickled in found:
                if _can_change(value) if pickled else self.reachable.has(module, name):
                    self._names.setdefault(id(value), (module, name))
        self._objects: dict[int, ObjectValue] = {}

    @cached_property
    def reachable(self) -> Reachable:
        return Reachable(self._functions)

    def pickled(self) -> bytes:
        modules = {name: pickle.dumps(self._values_of(name), 5) for name in self.members}
        has_objects = bool(self._objects)
        return pickle.dumps(ValuesOfModules(modules, self._names if has_objects else {}), 5)

    def object_value(self, name: str, value: Any) -> ObjectValue:
        if id(value) not in self._objects:
            dump = dump_object(value, self._names, self._shipment)
            self._objects[id(value)] = ObjectValue(
                identity=id(value),
                kind=kind_of(value),
                description=describe(value),
                packed=dump and self._packer.pack(dump.pickled),
                names=dump.names if dump else [],
                resources=dump.resources if dump else [],
                is_assigned=False,
                is_replaced=False,
                attributes=None,
                assigned_attributes={},
            )
        found = self._objects[id(value)]
        is_listed = has_members(name, value) and (has_no_slots(type(value)) or not found.packed)
        if is_listed:
            return found._replace(attributes=list(namespace_of(value)))
        return found if found.packed else self._with_assigned_attributes(found, value)

    def _with_assigned_attributes(self, found: ObjectValue, resource: object) -> ObjectValue:
        names = sorted(name for owner, name in self._assignments if owner == id(resource))
        pickled = {n: dump_plain(getattr(resource, n)) for n in names if hasattr(resource, n)}
        plain = {name: value for name, value in pickled.items() if value is not None}
        return found._replace(assigned_attributes=plain, is_assigned=len(plain) < len(pickled))

    @cached_property
    def _assignments(self) -> set[Place]:
        return script_assignments(job_code=self.reachable.code)

    def _values_of(self, module: str) -> ModuleValues:
        values = ModuleValues({}, {}, {})
        for name, owner, value, pickled in self.members[module]:
            if pickled is not None:
                values.plain[name] = Value(id(value), pickled)
            elif self.reachable.has(module, name):
                found = self.object_value(name, value)
                owner_name, _, attribute = name.rpartition(".")
                parent, place = values.objects.get(owner_name), (id(owner), attribute)
                is_assigned = place in self._assignments and not is_original(place, value)
                values.objects[name] = found._replace(
                    is_assigned=is_assigned or any(v and v.is_assigned for v in (found, parent)),
                    is_replaced=is_replaced(place, value),
                )
            else:
                values.others[name] = describe(value)
        return values


def kind_of(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def _with_closures(module: str) -> Iterator[Member]:
    """Also under the name "f.0", a value that is the first variable of a decorator's wrapper."""
    found = list(members(module))
    yield from found
    objects = {id(member.value) for member in found if member.pickled is None}
    functions = defined_functions(namespace_of(sys.modules[module])) if objects else {}
    for name, function in functions.items():
        if id(function) not in objects:
            for number, cell in enumerate(function.__closure__ or ()):
                with contextlib.suppress(ValueError):  # it is empty
                    if id(value := cell.cell_contents) in objects:
                        yield Member(f"{name}.{number}", cell, value, None)


def _can_change(plain: object) -> bool:
    kind = type(plain)
    return issubclass(kind, MUTABLE) or is_namespace(plain) or kind.__name__ == "ndarray"
