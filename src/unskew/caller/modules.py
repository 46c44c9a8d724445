"""The user's own modules in a long-lived worker, and how they are told from libraries."""

import os
import sys
from collections.abc import Container, Iterator, Mapping
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from itertools import takewhile
from os.path import dirname
from types import CodeType, ModuleType
from typing import Any

from unskew.caller.applications import is_in_application, is_installed

_LIBRARIES = (dirname(os.__file__) + os.sep, dirname(dirname(__file__)) + os.sep)

# By name: a module, its namespace, and the file that this had.
_not_own: dict[str, tuple[object, dict[str, Any], str | None]] = {}


class UserModules:
    """One import of them, which jobs share until their caller reloads one of them."""

    def __init__(self, origin: object, editions: Mapping[str, int]) -> None:
        self._origin, self._editions = origin, dict(editions)
        self._set_aside: dict[str, Any] = {}
        self._hidden_libraries: dict[str, Any] = {}

    def admit(self, origin: object, editions: Mapping[str, int]) -> bool:
        """False if the job must import them afresh."""
        is_same = all(
            self._editions.get(name, edition) == edition for name, edition in editions.items()
        )
        if is_admitted := is_same and origin == self._origin:
            self._editions.update(editions)
        return is_admitted

    def give_way_to(self, other: "UserModules", names: Container[str]) -> None:
        """Leaves only the other's modules of these names. Called once the module path is its."""
        for name in user_files():
            self._set_aside[name] = sys.modules[name]
            if other is not self or name not in names:
                del sys.modules[name]
        if other is not self:
            sys.modules.update(self._hidden_libraries)
            other._hidden_libraries = {name: sys.modules.pop(name) for name in _shadowed()}
        sys.modules.update(
            {name: module for name, module in other._set_aside.items() if name in names}
        )


def _shadowed() -> list[str]:
    """Loaded libraries that a module of the user's would now shadow."""
    ahead = list(takewhile(lambda folder: is_user_path(folder + os.sep), map(str, sys.path)))
    loaded = dict(sys.modules)
    libraries = [
        name
        for name, module in loaded.items()
        if "." not in name and (file := _file_of(module)) and not is_user_path(file)
    ]
    specs = filter(None, (PathFinder.find_spec(name, ahead) for name in libraries))
    names = {spec.name for spec in specs if spec.origin and is_user_path(spec.origin)}
    return [name for name in loaded if name.split(".")[0] in names]


def user_files() -> dict[str, str | None]:
    """By module; a namespace package has none. Compiled packages cannot be imported twice."""
    files = dict(_own_modules())
    for script in "__main__", "__mp_main__":  # the second is multiprocessing's name for it
        files.pop(script, None)
    compiled = {name.split(".")[0] for name, file in files.items() if str(file).endswith(".so")}
    uncompiled = {name: file for name, file in files.items() if name.split(".")[0] not in compiled}
    parents = {name.rpartition(".")[0] for name in uncompiled} & sys.modules.keys()
    bare = [name for name in parents if not getattr(sys.modules[name], "__file__", None)]
    return dict.fromkeys(bare) | uncompiled


def _own_modules() -> Iterator[tuple[str, str]]:
    """Each job asks, and a process may have thousands of libraries' modules, so those are noted."""
    for name, module in sys.modules.copy().items():
        known = _not_own.get(name)
        if known and known[0] is module and known[1].get("__file__") is known[2]:
            continue
        if (file := _file_of(module)) and is_user_path(file):
            yield name, file
        elif issubclass(type(module), ModuleType):
            _not_own[name] = module, namespace_of(module), file


def _file_of(module: object) -> str | None:
    if not issubclass(type(module), ModuleType):
        return None
    file = namespace_of(module).get("__file__")
    return file if isinstance(file, str) else None


def namespace_of(holder: object) -> dict[str, Any]:
    """Unlike `vars`, it does not make a lazy module load, and no proxy can answer it."""
    namespace: dict[str, Any] = object.__getattribute__(holder, "__dict__")
    return namespace


def attributes_of(holder: object) -> Mapping[str, Any]:
    """The same, for a class too."""
    return vars(holder) if issubclass(type(holder), type) else namespace_of(holder)


def package_folders(spec: ModuleSpec) -> list[str]:
    """Where its submodules are. A plain module has none."""
    locations = spec.submodule_search_locations or ()
    # Iterating over a namespace package's path would look for it anew, at the top level.
    return list(getattr(locations, "_path", locations))


def is_user_code(code: CodeType) -> bool:
    return is_user_path(code.co_filename) and not code.co_filename.startswith("<frozen")


@lru_cache(1 << 14)  # each job asks about every loaded module
def is_user_path(path: str) -> bool:
    return is_in_application(path) if is_installed(path) else not path.startswith(_LIBRARIES)
