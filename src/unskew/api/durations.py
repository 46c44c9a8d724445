"""A length of time as the user gives it: a `timedelta`, or text such as "30m" or "1h30m"."""

import re
from datetime import timedelta

from unskew.errors import ConfigError

_UNITS = {
    "us": timedelta(microseconds=1),
    "ms": timedelta(milliseconds=1),
    "s": timedelta(seconds=1),
    "m": timedelta(minutes=1),
    "min": timedelta(minutes=1),
    "h": timedelta(hours=1),
    "d": timedelta(days=1),
    "D": timedelta(days=1),
    "w": timedelta(weeks=1),
}
_TERM = re.compile(r"(\d+(?:\.\d+)?) ?([A-Za-z]+) ?", re.ASCII)


def as_duration(given: object, argument: str) -> timedelta:
    if isinstance(given, timedelta) and given >= timedelta(0):
        return given
    terms = _TERM.findall(given) if isinstance(given, str) and not _TERM.sub("", given) else []
    try:
        if terms:
            return sum((float(count) * _UNITS[unit] for count, unit in terms), timedelta(0))
    except (KeyError, OverflowError):
        pass
    raise ConfigError(
        f"{argument} is {given!r:.80}; give a timedelta that is not negative, or text such as "
        f"'30m' or '7d', whose units are {', '.join(_UNITS)}"
    )
