"""How a function of `map_groups` learns its group's key."""

import inspect
from collections.abc import Callable
from typing import Any

from unskew.signatures import signature_of

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def required_parameters(function: Callable[..., Any], follow_wrapped: bool = False) -> list[str]:
    try:
        signature = signature_of(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):  # some built-in functions have none
        return []
    parameters = signature.parameters.values()
    return [
        param.name
        for param in parameters
        if param.kind in _POSITIONAL and param.default is param.empty
    ]


def takes_key(function: Callable[..., Any], tables: int = 1) -> bool:
    """Whether it has a parameter for the key, before those for the group's tables."""
    if required := required_parameters(function):
        return len(required) == tables + 1
    # A decorator hides them behind *args, and may supply an argument itself, so the name decides.
    wrapped = required_parameters(function, follow_wrapped=True)
    return len(wrapped) == tables + 1 and "key" in wrapped[0]


def named(frame: Any, key: tuple[Any, ...]) -> Any:
    """Sets a frame's `name` to its group's key, as pandas' `apply` does."""
    if "name" not in frame.columns:
        object.__setattr__(frame, "name", key[0] if len(key) == 1 else key)
    return frame
