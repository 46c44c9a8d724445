"""What makes a job the same job in another process, so that `resume` can refuse any other.

A pickle will not do: it holds line numbers, random tokens, and sets in the order of their hashes.
"""

import contextlib
import dis
import inspect
import marshal
import pickle
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from xxhash import xxh3_128

from unskew.caller.blobs import BlobPacker
from unskew.caller.bytecode import global_names
from unskew.caller.imports import imported_by, reachable_files
from unskew.caller.module_sources import loaded_sources
from unskew.caller.module_state import ModuleState, ObjectValue
from unskew.caller.modules import user_files
from unskew.caller.settings import current_settings
from unskew.shuffle.pickle_reducers import is_importable, reduce_special
from unskew.shuffle.pickling import Shipment

# For each aspect of the job, the digests of its parts by the names that a message gives them.
Identity = dict[str, dict[str, str]]
# Which of these are loaded depends on what else the caller has done.
MODULES, _SETTINGS = "modules", "settings"
_ITEMS_AT_ONCE = 4096
_CLASS_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "_abc_impl"}


def digest_of(thing: Any, open_sets: tuple[int, ...] = ()) -> str:
    digester = _Digester(open_sets)
    digester.dump(thing)
    return digester.hash.hexdigest()


def digest_of_items(items: Sequence[Any]) -> str:
    """A few at a time, since a pickler remembers all that it has seen."""
    starts = range(0, len(items), _ITEMS_AT_ONCE)
    return digest_of_blocks(digest_of(items[at : at + _ITEMS_AT_ONCE]).encode() for at in starts)


def digest_of_blocks(blocks: Iterable[bytes]) -> str:
    total = xxh3_128()
    for block in blocks:
        total.update(block)
    return total.hexdigest()


def caller_state(functions: Iterable[object]) -> Identity:
    """The aspects of the caller's process that a job's workers take over."""
    state = ModuleState(functions, Shipment(is_repeatable=True), BlobPacker())
    reachable, modules = state.reachable, module_digests()
    for name, source in loaded_sources().items():
        if name in reachable.modules:  # whose file may have been edited since its import
            code = source.code and marshal.loads(source.code)
            modules[f"the imported code of {name!r}"] = digest_of((source.text, code))
    values = {
        f"`{module}.{name}`": digest_of(value)
        if pickled
        else _object_digest(value, state.object_value(name, value))
        for module, members in state.members.items()
        for name, _, value, pickled in members
        if reachable.has(module, name)
    }
    import_module("decimal")  # so that every run has its context
    settings = current_settings()
    decimals = {f"`{name}`": repr(rule) for name, rule in settings.pop("decimal", {}).items()}
    others = {
        f"`{name}` of `{library.lstrip('_')}`": digest_of(value)
        for library, by_name in settings.items()
        for name, value in by_name.items()
        if name != "LC_CTYPE"  # which comes from the login
    }
    return {
        MODULES: modules,
        "modules' values": values,
        "decimal context": decimals,
        _SETTINGS: others,
    }


def _object_digest(value: object, found: ObjectValue) -> str:
    """Its pickle names the module's other values, and leaves out what belongs to one process."""
    if found.attributes is not None or found.packed is None:
        return digest_of((found.description, found.assigned_attributes))
    if not (found.resources or found.names):
        with contextlib.suppress(Exception):  # this one does not depend on the order of any set
            return digest_of(value)
    return digest_of((found.packed, [resource.label for resource in found.resources]))


def module_digests() -> dict[str, str]:
    loaded = user_files()
    return _file_digests({**reachable_files(list(loaded)), **loaded})


def _file_digests(files: Mapping[str, str | None]) -> dict[str, str]:
    digests = {}
    for name, path in sorted(files.items()):
        if path is not None:
            try:
                with open(path, "rb") as file:
                    digests[f"the module {name!r}"] = digest_of_blocks(file)
            except OSError:  # inside a zip, or removed since it was imported
                continue
    return digests


def first_change(before: Identity, now: Identity) -> str | None:
    for aspect, parts in now.items():
        old = before.get(aspect, {})
        for name in [*parts, *old]:
            if name in parts and name in old:
                if parts[name] != old[name]:
                    return f"its {aspect} changed: {name} is not the same"
            elif aspect not in (MODULES, _SETTINGS):
                return f"its {aspect} changed: {name} is {'new' if name in parts else 'gone'}"
    return None


class _Digester(pickle.Pickler):
    def __init__(self, open_sets: tuple[int, ...] = ()) -> None:
        self.hash = xxh3_128()
        self._open_sets = open_sets  # whose members are being digested, and may refer back to them
        self._seen: dict[int, tuple[int, Any]] = {}
        super().__init__(self, 5)

    def write(self, data: Any) -> None:
        self.hash.update(data)

    def persistent_id(self, thing: Any) -> Any:
        """Called for every object. What it returns is pickled in the object's stead."""
        if type(thing) is str:  # or equal strings would count as one only if they are one object
            return thing.encode("utf-8", "surrogatepass")
        if isinstance(thing, set | frozenset):
            if self._open_sets == (id(thing),):
                return 0
            if id(thing) in self._open_sets:  # following every path of a graph would never end
                raise ValueError("`resume` cannot compare sets that hold each other; use lists")
            return sorted(digest_of(member, (*self._open_sets, id(thing))) for member in thing)
        if isinstance(thing, ModuleType):
            return thing.__name__
        if isinstance(thing, CodeType):
            # An instruction's own value, since the order of the constants is not part of the code.
            steps = [(step.opname, step.argval) for step in dis.get_instructions(thing)]
            return [inspect.getargs(thing), thing.co_argcount, steps]
        if isinstance(thing, staticmethod | classmethod):
            return [thing.__func__]
        if isinstance(thing, property):
            return [thing.fget, thing.fset]
        if not isinstance(thing, FunctionType | type):
            return None
        if is_importable(thing) or thing.__module__ == "builtins":
            return f"{thing.__module__}.{thing.__qualname__}"
        if id(thing) in self._seen:
            return self._seen[id(thing)][0]
        self._seen[id(thing)] = len(self._seen), thing
        return _function_parts(thing) if isinstance(thing, FunctionType) else _class_parts(thing)

    def reducer_override(self, thing: Any) -> Any:
        """cloudpickle knows some kinds that pickle does not, such as loggers and dict views."""
        if (special := reduce_special(thing)) is not NotImplemented:
            return special
        reducer = cloudpickle.Pickler.dispatch_table.get(type(thing))
        return NotImplemented if reducer is None else reducer(thing)


def _function_parts(function: FunctionType) -> list[Any]:
    used = sorted(global_names(function.__code__) & function.__globals__.keys())
    cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
    defaults = function.__defaults__, function.__kwdefaults__
    values = [function.__globals__[name] for name in used]
    imports = imported_by(function.__code__, function.__globals__.get("__package__") or "")
    modules = _file_digests(reachable_files(list(imports)))
    return [function.__code__, defaults, cells, values, vars(function), modules]


def _is_filled(cell: Any) -> bool:
    return bool(cell != type(cell)())


def _class_parts(cls: type) -> list[Any]:
    members = [
        (name, member) for name, member in vars(cls).items() if name not in _CLASS_BOOKKEEPING
    ]
    return [cls.__qualname__, cls.__bases__, members]
