"""Remembers the objects that the imports of the user's modules made.

The script's code cannot tell whether `if testing: settings.DB = connect(...)` has run. It has not
if `settings.DB` is still the original. And if that is not, a function has replaced it.
"""

import contextlib
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence, Set
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import pairwise
from types import ModuleType

from unskew.caller.assignments import Place, may_assign, script_assignments
from unskew.caller.modules import attributes_of, is_user_path, user_files

_originals: dict[Place, Callable[[], object]] = {}
# These can prove only that an object is another, since ids are used again.
_ids: dict[Place, int] = {}


def is_original(place: Place, value: object) -> bool:
    """False if that is not known."""
    return place in _originals and _originals[place]() is value


def is_replaced(place: Place, value: object) -> bool:
    """False if that is not known."""
    if place in _originals:
        return _originals[place]() is not value
    return _ids.get(place, id(value)) != id(value)


def watch_imports() -> None:
    """A module that is loaded already is taken as it is, but for what the script has assigned."""
    if modules := user_files():
        assigned = script_assignments()
        for name in modules:
            remember_originals(sys.modules[name], assigned)
    if PathFinder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """It answers for the finder of `sys.path`, unless another has come between the two."""
        if (self, PathFinder) not in pairwise(sys.meta_path):
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader and is_user_path(spec.loader.path):
            vars(spec.loader)["exec_module"] = partial(_execute, spec.loader)
        return spec


def _execute(loader: SourceFileLoader, module: ModuleType) -> None:
    vars(loader).pop("exec_module", None)
    loader.exec_module(module)
    remember_originals(module)


def remember_originals(module: ModuleType, assigned: Set[Place] = frozenset()) -> None:
    for place, value in _held(module):
        _originals.pop(place, None)  # an earlier import's
        if place not in assigned:
            _ids[place] = id(value)
            try:
                _originals[place] = weakref.ref(value)
            except TypeError:
                # This keeps it from being freed, so it is only for the few that may matter.
                if type(value).__module__ != "builtins" and may_assign(place[1]):
                    _originals[place] = partial(lambda held: held, value)


def _held(module: ModuleType) -> Iterator[tuple[Place, object]]:
    """Its values, and the attributes of its own classes and of their objects."""
    owners, home = list[object]([module]), attributes_of(module).get("__name__")
    for owner in owners:
        for name, value in list(attributes_of(owner).items()):
            yield (id(owner), name), value
            kind = value if issubclass(type(value), type) else type(value)
            if owner is module and kind.__module__ == home:
                with contextlib.suppress(AttributeError, TypeError):  # it has only slots
                    owners += [value] if attributes_of(value) else []
