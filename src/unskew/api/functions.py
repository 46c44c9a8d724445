"""Checks the functions that a step is given, as far as that can be done without calling them."""

import inspect
from functools import partial
from typing import Any

from unskew.errors import ConfigError
from unskew.operators.user_objects import is_callable_class
from unskew.shuffle.lazy_results import ASYNC_REMEDY


def require_functions(**functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise ConfigError(f"{name} is {function!r:.80}; give a function")
        called = _called(function)
        if _is_async(called):
            raise ConfigError(f"{name} is the async function {_name(called)}; {ASYNC_REMEDY}")
        for method in "flush", "close":
            if _is_async(found := getattr(_class_of(function), method, None)):
                raise ConfigError(
                    f"{name} has the async method {_name(found)}; make it a plain method that "
                    "calls `asyncio.run`"
                )


def require_returning(**functions: object) -> None:
    """For a function whose result is used as it is, such as a filter's answer or a key."""
    require_functions(**functions)
    for name, function in functions.items():
        if inspect.isgeneratorfunction(called := _called(function)):
            raise ConfigError(
                f"{name} is the generator function {_name(called)}; use `return` instead of `yield`"
            )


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
