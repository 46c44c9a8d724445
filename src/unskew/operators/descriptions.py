"""Spells operators as the calls that made them, without running any user code."""

from collections.abc import Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

_NAMED = FunctionType, BuiltinFunctionType, MethodDescriptorType, type


def call_text(name: str, /, *arguments: str, **named: str) -> str:
    """Empty arguments are left out."""
    given = [*filter(None, arguments), *(f"{key}={text}" for key, text in named.items() if text)]
    return f"{name}({', '.join(given)})"


def columns_text(columns: Sequence[object]) -> str:
    return repr(columns[0] if len(columns) == 1 else list(columns))


def orderings_text(orderings: Sequence[tuple[str, bool]]) -> str:
    spelled = [(name, "descending") if descends else name for name, descends in orderings]
    return columns_text(spelled) if spelled else ""


def function_name(function: Any) -> str:
    """Returns an empty string for None, which `call_text` then leaves out."""
    kind = type(function)
    if issubclass(kind, partial | MethodType):
        return function_name(function.func if issubclass(kind, partial) else function.__func__)
    if function is None:
        return ""
    return str(function.__name__ if issubclass(kind, _NAMED) else kind.__name__)
