"""Checks the functions that a step is given, as far as that can be done without calling them."""

import inspect
import re
from functools import partial
from typing import Any, TypedDict

from unskew.errors import ConfigError
from unskew.operators.user_objects import is_callable_class
from unskew.planning.plans import require_count
from unskew.shuffle.lazy_results import ASYNC_REMEDY
from unskew.signatures import signature_of

MOST_CONCURRENCY = 4096


def require_functions(**functions: object) -> None:
    for name, function in functions.items():
        _require_callable(name, function)
        if _is_async(called := _called(function)):
            raise ConfigError(f"{name} is the async function {_name(called)}; {ASYNC_REMEDY}")


def require_returning(**functions: object) -> None:
    """For a function whose result is used as it is, such as a filter's answer or a key."""
    require_functions(**functions)
    for name, function in functions.items():
        refuse_generator(name, function)


def refuse_generator(name: str, function: object) -> None:
    called = _called(function)
    if inspect.isgeneratorfunction(called) or inspect.isasyncgenfunction(called):
        raise ConfigError(
            f"{name} is the generator function {_name(called)}; use `return` instead of `yield`"
        )


def takes_iterator(function: object) -> bool:
    """By its type hints, as in Spark. Given a frame, it would loop over the columns' names."""
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return False
    parameters = signature_of(function).parameters.values()
    hints = (str(each.annotation) for each in parameters if each.default is each.empty)
    return any(re.match(r"([\w.]+\.)?Iterator\[", hint) for hint in hints)


class Waiting(TypedDict):
    """The fields of an operator whose function may wait."""

    concurrency: int | None
    is_async: bool


def waiting(fn: object, concurrency: object) -> Waiting:
    _require_callable("fn", fn)
    # An object such as an `AsyncMock` poses as a function. Asking any other might run its code.
    poses = inspect.getattr_static(fn, "__code__", None) is not None
    is_async = _is_async(_called(fn)) or (poses and _is_async(fn))
    if concurrency is None:
        return Waiting(concurrency=1 if is_async else None, is_async=is_async)
    if (count := require_count(concurrency, "concurrency")) > MOST_CONCURRENCY:
        raise ConfigError(f"concurrency is {count}, past the limit of {MOST_CONCURRENCY:,}")
    return Waiting(concurrency=count, is_async=is_async)


def _require_callable(name: str, function: object) -> None:
    if not callable(function):
        raise ConfigError(f"{name} is {function!r:.80}; give a function")


def _called(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    cls = _class_of(function)
    return cls.__call__ if is_callable_class(cls) and not inspect.isroutine(function) else function


def _class_of(function: object) -> type:
    return function if isinstance(function, type) else type(function)


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _name(function: Any) -> str:
    return repr(getattr(function, "__qualname__", type(function).__name__))
