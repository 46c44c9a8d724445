"""Lazy imports of modules that are slow to load, such as Arrow, which a job on text never needs.

One that leads to Arrow stands in its package's `lazy_imports.py`, and any other among a file's
imports. The module loads when one of its attributes is first used:

    if TYPE_CHECKING:
        from unskew.driver import tables
    else:
        tables = LazyModule("unskew.driver.tables")
"""

import gc
import sys
from importlib import import_module


class LazyModule:
    """Unlike `importlib.util.LazyLoader` before Python 3.12.3, it is safe between threads."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> object:
        if self._name in sys.modules or not gc.isenabled():
            return getattr(import_module(self._name), attribute)
        gc.disable()  # an import makes many objects and little garbage
        try:
            return getattr(import_module(self._name), attribute)
        finally:
            gc.enable()
