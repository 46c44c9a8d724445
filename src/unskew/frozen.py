"""Frozen dataclasses that are quick to define.

`dataclass(frozen=True)` compiles six methods for each class, which for all of unskew's would be a
third of a small job's time. These compile only `__init__`, and only when it is first called. The
type checker keeps them frozen.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(
    *, eq: bool = True, repr: bool = True, kw_only: bool = False
) -> Callable[[Class], Class]:
    def decorate(cls: Class) -> Class:
        methods: dict[str, object] = {"__repr__": _repr} if repr else {}
        methods |= {"__eq__": _equals, "__hash__": _hash} if eq else {}
        for name in methods.keys() - vars(cls).keys():
            setattr(cls, name, methods[name])
        cls.__doc__ = cls.__doc__ or cls.__name__  # or else `dataclass` writes one, slowly
        dataclass(init=False, eq=False, repr=False, kw_only=kw_only)(cls)
        cls.__init__ = _first_init(cls)  # type: ignore[misc]
        return cls

    return decorate


def _first_init(cls: Any) -> Callable[..., None]:
    def __init__(self: object, /, *arguments: object, **keywords: object) -> None:
        # A subclass has the same fields. Decorating `cls` again would lose their options.
        twin: Any = type(cls.__name__, (cls,), {"__doc__": cls.__doc__})
        cls.__init__ = dataclass(eq=False, repr=False)(twin).__init__
        cls.__init__(self, *arguments, **keywords)

    return __init__


@cache
def _getter_of(cls: type) -> Callable[[object], object]:
    names = [each.name for each in fields(cls)]
    return attrgetter(*names) if names else lambda _: ()


def _values(self: Any) -> object:
    return _getter_of(self.__class__)(self)


def _equals(self: Any, other: object) -> bool:
    return type(other) is type(self) and _values(self) == _values(other)


def _hash(self: Any) -> int:
    return hash(_values(self))


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
