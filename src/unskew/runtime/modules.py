"""The user's own modules in a long-lived worker, which each job must see as they are now."""

import os
import sys
import time
from os.path import dirname
from types import ModuleType
from typing import Any

_LIBRARIES = (dirname(os.__file__) + os.sep, dirname(dirname(__file__)) + os.sep)
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
# A file's time stamp comes from a coarser clock than ours.
_STAMP_LAG_NS = 20_000_000


class UserModules:
    """One version of them. Jobs share it, and what its modules have cached, until it is stale."""

    def __init__(self, folder: str, module_path: list[str]) -> None:
        self._place = folder, module_path
        self._since_ns = time.time_ns() - _STAMP_LAG_NS
        self._set_aside: dict[str, Any] = {}

    def suits(self, folder: str, module_path: list[str]) -> bool:
        """Asked of the version in use."""
        try:
            stamps = [os.stat(file).st_ctime_ns for file in _user_files().values() if file]
        except OSError:
            return False
        return (folder, module_path) == self._place and max(stamps, default=0) < self._since_ns

    def give_way_to(self, other: "UserModules") -> None:
        if other is not self:
            self._set_aside = {name: sys.modules.pop(name) for name in _user_files()}
            sys.modules.update(other._set_aside)


def _user_files() -> dict[str, str | None]:
    """By module; a namespace package has none. Compiled packages cannot be imported twice."""
    files = {name: _own_file(module) for name, module in list(sys.modules.items())}
    files = {name: file for name, file in files.items() if file and name != "__main__"}
    compiled = {name.split(".")[0] for name, file in files.items() if str(file).endswith(".so")}
    own = {name: file for name, file in files.items() if name.split(".")[0] not in compiled}
    parents = {name.rpartition(".")[0] for name in own} & sys.modules.keys()
    bare = [name for name in parents if not getattr(sys.modules[name], "__file__", None)]
    return dict.fromkeys(bare) | own


def _own_file(module: object) -> str | None:
    if not issubclass(type(module), ModuleType):
        return None
    # Not getattr, which would make a lazy module load.
    file = object.__getattribute__(module, "__dict__").get("__file__")
    if not isinstance(file, str) or file.startswith(_LIBRARIES):
        return None
    return None if any(folder in file for folder in _PACKAGE_FOLDERS) else file
