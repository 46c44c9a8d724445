"""The names in a worker's copies of the user's modules, and changes to them that can be undone."""

import copy
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType
from typing import Any, NamedTuple, NoReturn

from unskew.caller.module_values import MUTABLE, dump_plain, is_namespace
from unskew.errors import ConfigError

ABSENT = object()


class Binding(NamedTuple):
    """A name in a module, a class, a function, a closure or a namespace."""

    owner: Any
    attribute: str

    def get(self) -> Any:
        if type(self.owner) in (FunctionType, CellType):
            return getattr(self.owner, self.attribute, ABSENT)
        return vars(self.owner).get(self.attribute, ABSENT)

    def set(self, value: Any) -> None:
        if isinstance(self.owner, type | FunctionType | CellType):
            if value is ABSENT:
                delattr(self.owner, self.attribute)
            else:
                setattr(self.owner, self.attribute, value)
        elif value is ABSENT:
            vars(self.owner).pop(self.attribute, None)
        else:
            vars(self.owner)[self.attribute] = value


def binding_of(module: str, name: str) -> Binding | None:
    *path, attribute = name.split(".")
    owner: Any = sys.modules[module]
    for step in path:
        owner = vars(owner).get(step)
        if not isinstance(owner, type | FunctionType) and not is_namespace(owner):
            return None
    if not attribute.isdigit():
        return Binding(owner, attribute)
    cells = (getattr(owner, "__closure__", None) or ())[int(attribute) :]
    return Binding(cells[0], "cell_contents") if cells else None


class Changes:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def __len__(self) -> int:
        return len(self._undo)

    def rebind(self, binding: Binding, value: object) -> None:
        if (current := binding.get()) is not value:
            self._undo.append(partial(binding.set, current))
            binding.set(value)

    def set_attribute(self, resource: object, name: str, plain: object) -> None:
        if (current := getattr(resource, name, ABSENT)) is ABSENT:
            self._undo.append(partial(delattr, resource, name))
        elif dump_plain(current) == dump_plain(plain):
            return
        else:
            self._undo.append(partial(setattr, resource, name, current))
        setattr(resource, name, plain)

    def refill(self, target: Any, contents: Any) -> None:
        """In place, for whatever else refers to the container or the namespace."""
        self._undo.append(partial(_refill, target, copy.copy(target)))
        _refill(target, contents)

    def undo(self, keep: int = 0) -> None:
        while len(self._undo) > keep:
            self._undo.pop()()


def _refill(target: Any, contents: Any) -> None:
    if not isinstance(target, MUTABLE):
        target, contents = vars(target), vars(contents)
    target.clear()
    (target.extend if isinstance(target, list | deque) else target.update)(contents)


class Unshipped:
    """Stands for a value that the caller has set and that cannot travel. Any use of it raises."""

    def __init__(self, name: str, description: str) -> None:
        self._message = (
            f"the caller set or changed `{name}`, {description}, which cannot be copied to the "
            "workers; let the module make it, on import or on first use, from plain values that "
            "the script sets"
        )

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ConfigError(self._message)

    __getattr__ = __call__ = __bool__ = __len__ = __iter__ = __contains__ = __getitem__ = _refuse
    __str__ = __format__ = __eq__ = __hash__ = __lt__ = __gt__ = __le__ = __ge__ = _refuse
    __add__ = __radd__ = __mul__ = __rmul__ = __reduce__ = _refuse
