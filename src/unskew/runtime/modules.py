"""The user's own modules in a long-lived worker, which each job must see as they are now."""

import os
import sys
import time
from importlib.machinery import PathFinder
from itertools import takewhile
from os.path import dirname
from types import ModuleType
from typing import Any

_LIBRARIES = (dirname(os.__file__) + os.sep, dirname(dirname(__file__)) + os.sep)
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
# A file's time stamp comes from a coarser clock than ours.
_STAMP_LAG_NS = 20_000_000


class UserModules:
    """One version of them. One caller's jobs share it, and what it caches, until it is stale."""

    def __init__(self, origin: object) -> None:
        self._origin = origin
        self._since_ns = time.time_ns() - _STAMP_LAG_NS
        self._set_aside: dict[str, Any] = {}
        self._hidden_libraries: dict[str, Any] = {}

    def suits(self, origin: object) -> bool:
        """Asked of the version in use."""
        try:
            stamps = [os.stat(file).st_ctime_ns for file in user_files().values() if file]
        except OSError:
            return False
        return origin == self._origin and max(stamps, default=0) < self._since_ns

    def give_way_to(self, other: "UserModules") -> None:
        """Called once the module path is the other's."""
        if other is not self:
            self._set_aside = {name: sys.modules.pop(name) for name in user_files()}
            sys.modules.update(self._hidden_libraries)
            other._hidden_libraries = {name: sys.modules.pop(name) for name in _shadowed()}
            sys.modules.update(other._set_aside)


def _shadowed() -> list[str]:
    """Loaded libraries in whose place an import would now find a module of the user's."""
    ahead = list(takewhile(lambda folder: is_own(folder + os.sep), map(str, sys.path)))
    loaded = dict(sys.modules)
    libraries = [
        name
        for name, module in loaded.items()
        if "." not in name and (file := _file_of(module)) and not is_own(file)
    ]
    specs = filter(None, (PathFinder.find_spec(name, ahead) for name in libraries))
    names = {spec.name for spec in specs if spec.origin and is_own(spec.origin)}
    return [name for name in loaded if name.split(".")[0] in names]


def user_files() -> dict[str, str | None]:
    """By module; a namespace package has none. Compiled packages cannot be imported twice."""
    files = {name: _file_of(module) for name, module in list(sys.modules.items())}
    for script in "__main__", "__mp_main__":  # the second is multiprocessing's name for it
        files.pop(script, None)
    files = {name: file for name, file in files.items() if file and is_own(file)}
    compiled = {name.split(".")[0] for name, file in files.items() if str(file).endswith(".so")}
    own = {name: file for name, file in files.items() if name.split(".")[0] not in compiled}
    parents = {name.rpartition(".")[0] for name in own} & sys.modules.keys()
    bare = [name for name in parents if not getattr(sys.modules[name], "__file__", None)]
    return dict.fromkeys(bare) | own


def _file_of(module: object) -> str | None:
    if not issubclass(type(module), ModuleType):
        return None
    # Not getattr, which would make a lazy module load.
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if isinstance(file, str) else None


def is_own(path: str) -> bool:
    return not path.startswith(_LIBRARIES) and not any(name in path for name in _PACKAGE_FOLDERS)
