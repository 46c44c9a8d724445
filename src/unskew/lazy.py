"""The doors to modules that are slow to import, such as Arrow, which a job on text never needs.

A door stands among a file's imports, and opens when one of its attributes is first used:

    if TYPE_CHECKING:
        from unskew.driver import tables
    else:
        tables = LazyModule("unskew.driver.tables")
"""

from importlib import import_module


class LazyModule:
    """Unlike `importlib.util.LazyLoader` before Python 3.12.3, it is safe between threads."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> object:
        return getattr(import_module(self._name), attribute)
