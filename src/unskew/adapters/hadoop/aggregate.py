"""`-reducer aggregate`: the mapper names a function in each key, as in `LongValueSum:word`."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import partial
from itertools import chain, groupby, islice
from operator import itemgetter

from unskew.adapters.hadoop.attempts import Blocks, TaskAttempt
from unskew.errors import RecordError
from unskew.frozen import frozen

# Each value comes with the number of times that it was repeated in a row.
Values = Iterator[tuple[bytes, int]]
_LONG = re.compile(rb"[+-]?[0-9]{1,400}")
_DOUBLE = re.compile(rb"\s*([+-]?(?:NaN|Infinity|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?))[dDfF]?\s*")
_LINES_IN_A_BLOCK = 1024
# A mapper's lines never hold a carriage return, so one can separate the key from the value whatever
# separators the job uses.
SEPARATOR = b"\r"


@frozen()
class AggregateReducer:
    """A filter over sorted lines whose keys end at `SEPARATOR`. It is a combiner unless final."""

    is_final: bool
    separator: bytes  # between the key and the value of its output

    def __call__(self, blocks: Blocks, attempt: TaskAttempt) -> Blocks:
        lines = self._lines(chain.from_iterable(map(_records, blocks)))
        while block := b"".join(islice(lines, _LINES_IN_A_BLOCK)):
            yield block

    def _lines(self, records: Iterator[tuple[bytes, bytes, int]]) -> Iterator[bytes]:
        for key, group in groupby(records, itemgetter(0)):
            name, colon, label = key.partition(b":")
            if not colon or name.lower() not in _FUNCTIONS:
                raise RecordError(
                    f"aggregate cannot take the key {key!r:.200}; it needs FUNCTION:ID, with one "
                    f"of {', '.join(_NAMES)}"
                )
            start = (label if self.is_final else key) + self.separator
            try:
                for result in _FUNCTIONS[name.lower()](map(itemgetter(1, 2), group), self.is_final):
                    yield start + result + b"\n"
            except ValueError as error:
                raise RecordError(f"aggregate failed at the key {key!r:.200}: {error}") from None


def _records(block: bytes) -> Iterator[tuple[bytes, bytes, int]]:
    for line, repeats in groupby(block[:-1].split(b"\n")):
        key, _, value = line.partition(SEPARATOR)
        yield key, value, len(list(repeats))


def _long(text: bytes) -> int:
    if not _LONG.fullmatch(text):
        raise ValueError(f"{text!r:.80} is not a whole number")
    return int(text)


def _long_text(number: int, is_final: bool) -> list[bytes]:
    if is_final and not -(1 << 63) <= number < 1 << 63:
        raise ValueError(f"{number} does not fit in 64 bits")
    return [b"%d" % number]


def _long_sum(values: Values, is_final: bool) -> list[bytes]:
    return _long_text(sum(_long(value) * count for value, count in values), is_final)


def _long_extreme(pick: Callable[..., int], values: Values, is_final: bool) -> list[bytes]:
    return _long_text(pick(_long(value) for value, _ in values), is_final)


def _double(text: bytes) -> float:
    if not (match := _DOUBLE.fullmatch(text)):
        raise ValueError(f"{text!r:.80} is not a number")
    return float(match[1])


def _double_sum(values: Values, is_final: bool) -> list[bytes]:
    return [java_text(sum((_double(value) * count for value, count in values), 0.0))]


def _string_extreme(pick: Callable[..., bytes], values: Values, is_final: bool) -> list[bytes]:
    return [pick(value for value, _ in values)]


def _distinct(values: Values, is_final: bool) -> Iterable[bytes]:
    distinct = dict.fromkeys(value for value, _ in values)
    return [b"%d" % len(distinct)] if is_final else distinct


def _histogram(values: Values, is_final: bool) -> Iterable[bytes]:
    items: Counter[bytes] = Counter()
    for value, repeats in values:
        item, tab, count = value.rpartition(b"\t")
        items[item if tab else value] += repeats * (_long(count) if tab else 1)
    if not is_final:
        return (b"%s\t%d" % pair for pair in items.items())
    counts = sorted(items.values())
    mean = sum(counts) / len(counts)
    deviation = math.sqrt(sum((count - mean) ** 2 for count in counts) / len(counts))
    ranks = len(counts), counts[0], counts[len(counts) // 2], counts[-1]
    return [b"%d\t%d\t%d\t%d\t%s\t%s" % (*ranks, java_text(mean), java_text(deviation))]


def java_text(number: float) -> bytes:
    """Formats a number as Java prints a double."""
    if not math.isfinite(number):
        return b"NaN" if math.isnan(number) else b"Infinity" if number > 0 else b"-Infinity"
    if not number or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    exact = Decimal(repr(number))
    digits = "".join(map(str, exact.as_tuple().digits)).rstrip("0")
    return f"{'-' * (number < 0)}{digits[0]}.{digits[1:] or 0}E{exact.adjusted()}".encode()


_NAMES: dict[str, Callable[[Values, bool], Iterable[bytes]]] = {
    "LongValueSum": _long_sum,
    "LongValueMax": partial(_long_extreme, max),
    "LongValueMin": partial(_long_extreme, min),
    "DoubleValueSum": _double_sum,
    "StringValueMax": partial(_string_extreme, max),
    "StringValueMin": partial(_string_extreme, min),
    "UniqValueCount": _distinct,
    "ValueHistogram": _histogram,
}
_FUNCTIONS = {name.lower().encode(): function for name, function in _NAMES.items()}
