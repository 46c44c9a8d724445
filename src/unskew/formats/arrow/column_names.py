"""Finds a column by its name, which may differ in case or in the spaces around it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from unskew.errors import ConfigError

_Name = TypeVar("_Name", str, str | None)
_SHOWN_NAMES = 30


def match_name(name: str, names: Sequence[str]) -> str | None:
    """The same name or, failing that, the only one that differs in case or outer spaces."""
    if name in names:
        return name
    alike = [other for other in names if other.strip().casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def caseless(names: Iterable[str]) -> frozenset[str]:
    """Without their case and the spaces around them, which `match_name` overlooks."""
    return frozenset(name.strip().casefold() for name in names)


def matched_names(in_file: Sequence[_Name], known: Sequence[str]) -> list[_Name | str]:
    """What a table with the `known` columns calls each of a file's."""
    exact = set(in_file) & set(known)
    free = [name for name in known if name not in exact]
    names: list[_Name | str] = []
    for name in in_file:
        match = None if name is None or name in exact else match_name(name, free)
        if match is not None:
            free.remove(match)
        names.append(name if match is None else match)
    return names


def find_column(name: str, names: Sequence[str], named_by: str) -> str:
    """`named_by` is the operation or the option that names the column."""
    if (found := match_name(name, names)) is None:
        shown = ", ".join(map(repr, names[:_SHOWN_NAMES])) or "none"
        more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
        raise ConfigError(
            f"{named_by} names the column {name!r}, but the columns are {shown}{more}"
        )
    return found


def repeated_name(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
