"""The keys that the kernel does not encode itself, restated in terms that it does."""

import dataclasses
import math
import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from typing import Any
from uuid import UUID

from unskew.errors import RecordError

# The kernel's encoder, which calls this module and so is passed in.
Encode = Callable[[Any], bytes]

_FIRST_TAG = 16
# A kind's index in this list is part of its encoding.
_RARE_KINDS = [
    "date",
    "naive datetime",
    "aware datetime",
    "naive time",
    "aware time",
    "timedelta",
    "UUID",
    "Enum",
    "frozenset",
    "dataclass",
    "Period",
    "Interval",
]
KIND_NAMES = dict(enumerate(_RARE_KINDS, _FIRST_TAG))
_TAGS = {kind: bytes([tag]) for tag, kind in KIND_NAMES.items()}
_NAIVE_EPOCH = datetime(1970, 1, 1)
_AWARE_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_COMPLEMENT = bytes.maketrans(b"0123456789", b"9876543210")


def simplify(key: Any, ordered: bool, encode: Encode) -> tuple[Any, bool]:
    """A simpler key that equals `key`, or else its encoding; and whether it is the encoding."""
    if _is_numpy_scalar(key):
        return plain(key), False
    if isinstance(key, date | time | timedelta):
        # pandas' NaT is a datetime that equals nothing.
        return (_tagged(encode, *_moment(key)), True) if key == key else (None, False)
    if isinstance(key, tuple):
        return tuple(key), False
    if isinstance(key, str):
        return str.__str__(key), False
    if isinstance(key, int | Decimal):
        return _exact_number(Decimal(key), encode), True
    if isinstance(key, float):
        return float.__float__(key), False
    if isinstance(key, bytes):
        return bytes(memoryview(key)), False
    if isinstance(key, UUID):
        return _tagged(encode, "UUID", key.bytes), True
    if (parts := _parts(key, ordered)) is not None:
        return _tagged(encode, *parts), True
    if not isinstance(key, Enum | frozenset):
        raise _refusal(key)
    if ordered:
        raise RecordError(f"cannot sort by {key!r}: a {type(key).__name__} has no order")
    if isinstance(key, frozenset):
        return _tagged(encode, "frozenset", tuple(sorted(set(map(encode, key))))), True
    member = key.value if isinstance(key, Flag) else key.name
    return _tagged(encode, "Enum", (type(key).__module__, type(key).__qualname__, member)), True


def _parts(key: Any, ordered: bool) -> tuple[str, tuple[Any, ...]] | None:
    """The kind of a key that is made of other keys, and those."""
    pandas, cls = sys.modules.get("pandas"), type(key)
    if pandas is not None and isinstance(key, pandas.Period):
        return "Period", (key.freqstr, key.ordinal)
    if pandas is not None and isinstance(key, pandas.Interval):
        return "Interval", (key.left, key.right, key.closed)
    if not dataclasses.is_dataclass(cls):
        return None
    options = cls.__dataclass_params__  # type: ignore[attr-defined]
    # An __eq__ of its own may take different fields for equal.
    if not (options.frozen and _is_generated(cls.__eq__)):
        raise RecordError(
            f"a {cls.__name__} cannot be a key; a dataclass must be frozen and compared by its "
            "fields, so use `frozen=True` and no `__eq__`, or a tuple of the fields"
        )
    if ordered and not options.order:
        raise RecordError(f"cannot sort by {key!r:.80}: its dataclass lacks `order=True`")
    values = (getattr(key, field.name) for field in dataclasses.fields(key) if field.compare)
    return "dataclass", (cls.__module__, cls.__qualname__, *values)


def _is_generated(method: Any) -> bool:
    return hasattr(method, "__code__") and "__create_fn__" in method.__code__.co_qualname


def plain(key: Any) -> Any:
    """The key with Python's values in the place of NumPy's scalars."""
    if type(key) in (tuple, frozenset):
        return type(key)(map(plain, key))
    if isinstance(key, tuple) and hasattr(key, "_make"):
        return key._make(map(plain, key))
    if not _is_numpy_scalar(key):
        return key
    value = key.item()
    if key.dtype.kind in "mM" and isinstance(value, int):
        # item() gives a bare count for the units that datetime lacks.
        coarse = key.astype(f"{key.dtype.kind}8[us]")
        value = coarse.item()
        has_no_length = key.dtype.name in ("timedelta64[Y]", "timedelta64[M]")
        if has_no_length or coarse != key or isinstance(value, int):
            raise RecordError(f"the key {key!r} does not fit Python's times; round it first")
    if _is_numpy_scalar(value):
        raise _refusal(key)
    return value


def unorderable(kind: str, other: str) -> RecordError:
    first, second = sorted([kind, other])
    first, second = (name.replace("number", "number (int or float)") for name in (first, second))
    return RecordError(f"cannot order a {first} and a {second}; give the sort keys one type")


def _is_numpy_scalar(key: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(key, numpy.generic)


def _refusal(key: Any) -> RecordError:
    return RecordError(
        f"a {type(key).__name__} cannot be a key; use None, bool, int, float, str, bytes, a date "
        "or time, Decimal, UUID, Enum, or a tuple, frozenset or frozen dataclass of these"
    )


def _tagged(encode: Encode, kind: str, item: Any) -> bytes:
    return _TAGS[kind] + encode(item)


def _moment(key: date | time | timedelta) -> tuple[str, Any]:
    """Microseconds are paired with the nanoseconds that pandas' subclasses add."""
    if isinstance(key, datetime):
        aware = key.utcoffset() is not None
        elapsed = datetime.__sub__(key, _AWARE_EPOCH if aware else _NAIVE_EPOCH)
        kind = "aware datetime" if aware else "naive datetime"
        return kind, (elapsed // _MICROSECOND, getattr(key, "nanosecond", 0))
    if isinstance(key, date):
        return "date", key.toordinal()
    if isinstance(key, timedelta):
        return "timedelta", (
            key.days,
            key.seconds,
            key.microseconds,
            getattr(key, "nanoseconds", 0),
        )
    offset = key.utcoffset()
    since_midnight = datetime.combine(_NAIVE_EPOCH, key, None) - _NAIVE_EPOCH
    kind = "naive time" if offset is None else "aware time"
    return kind, (since_midnight - (offset or timedelta())) // _MICROSECOND


def _exact_number(number: Decimal, encode: Encode) -> bytes:
    """The double at or below the number, then its whole excess if that is small, then its digits.

    The kernel writes the same bytes for the numbers that need no digits.
    """
    if number.is_nan():
        return encode(math.nan)
    below = float(number)
    if Decimal.from_float(below) > number:
        below = math.nextafter(below, -math.inf)
    if Decimal.from_float(below) == number:
        return encode(below)
    encoded = encode(below)[:-1]
    if 2.0**53 <= abs(below) <= 2.0**64:
        whole = math.floor(number)
        excess = whole - int(below)
        encoded += bytes([64 + excess // 64, 64 + excess % 64])
        if whole == number:
            return encoded + b"\0"
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    magnitude = f"{number.adjusted() + 5 * 10**18:019}{digits}".encode()
    # The colon follows the digits, so that -0.1 sorts after -0.11.
    return encoded + (magnitude.translate(_COMPLEMENT) + b":" if number < 0 else magnitude) + b"\0"
