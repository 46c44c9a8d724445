"""Finds the objects behind a user's function that have a `flush` or a `close` to be called."""

import dis
import inspect
import io
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from unskew.signatures import signature_of

_METHODS = ("flush", "close")


def is_callable_class(function: object) -> bool:
    """True of a class that defines `__call__`, and not of one such as `int`."""
    return isinstance(function, type) and any("__call__" in vars(cls) for cls in function.__mro__)


def class_to_build(function: Any) -> Any:
    """Returns the class whose instance a worker should call instead of `function`, or None."""
    if is_callable_class(function):
        return function
    if isinstance(function, partial) and is_callable_class(cls := function.func):
        # One that could take a record as well may be meant to turn each record into an instance.
        is_meant = not _accepts(function, None) or any(_class_may_have(cls, n) for n in _METHODS)
        return cls if is_meant and _accepts(function) else None
    return None


def has_flush_or_close(function: object) -> bool:
    """Such a function may have side effects, so it must not be called just to check a contract."""
    return any(has_method(function, name) for name in _METHODS)


def has_method(function: object, name: str) -> bool:
    if (cls := class_to_build(function)) is not None:
        return _class_may_have(cls, name)
    return any(method_of(instance, name) for instance in objects_behind(function))


def objects_behind(function: object) -> Iterator[object]:
    """Yields a callable object itself, the owner of a bound method, and what a partial holds."""
    if isinstance(function, partial):
        for held in function.func, *function.args, *function.keywords.values():
            yield from objects_behind(held)
    elif inspect.ismethod(function) or inspect.isbuiltin(function):
        yield from objects_behind(function.__self__)
    # These belong to the process, as `os` and `sys.stdout` do, and not to the job.
    elif not isinstance(function, type | ModuleType | io.IOBase):
        yield function


def method_of(instance: object, name: str, is_built: bool = False) -> Callable[[], object] | None:
    """Returns None for data with that name, such as a `close` price, or if it needs arguments."""
    declared = inspect.getattr_static(instance, name, None)
    # A proxy or a data frame that was merely passed along may answer to any name.
    if not (is_built or callable(declared) or isinstance(declared, classmethod)):
        return None
    method = None if isinstance(declared, property) else getattr(instance, name, None)
    return method if callable(method) and _accepts(method) else None


def _class_may_have(cls: Any, name: str) -> bool:
    """Guesses without an instance, which may get the method in `__init__` or by delegation."""
    if callable(getattr(cls, name, None)) or hasattr(cls, "__getattr__"):
        return True
    inits = filter(inspect.isfunction, (vars(base).get("__init__") for base in cls.__mro__))
    steps = (step for init in inits for step in dis.get_instructions(init))
    return any(step.opname == "STORE_ATTR" and step.argval == name for step in steps)


def _accepts(function: Callable[..., object], *arguments: object) -> bool:
    try:
        signature_of(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # compiled code may not tell its signature
        pass
    return True
