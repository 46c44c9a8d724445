"""A job's protocols, a block at a time.

Encoding is most of what a light job costs. mrjob's own protocols are pure, so with them a short
string or a number that comes again is not encoded or decoded again.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

Pair = tuple[Any, Any]
_IMMUTABLE = frozenset([str, int, float, bool, type(None)])
_MOST_REMEMBERED = 1 << 17
_LONGEST_REMEMBERED = 64


def _stock_protocol(method: Callable[..., Any]) -> Any:
    """The protocol, if it is one of mrjob's that encodes key and value alike."""
    protocol = getattr(method, "__self__", None)
    is_stock = type(protocol).__module__ == "mrjob.protocol" and hasattr(protocol, "_loads")
    return protocol if is_stock else None


class _Encodings(dict[str | int | None, bytes]):
    def __init__(self, dumps: Callable[[Any], bytes], ending: bytes) -> None:
        self._dumps, self._ending = dumps, ending

    def __missing__(self, item: str | int | None) -> bytes:
        encoded = self._dumps(item) + self._ending
        if len(encoded) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[item] = encoded
        return encoded


def writer(write: Callable[[Any, Any], bytes]) -> Callable[[Iterable[Pair], bytearray], None]:
    """The result appends each pair's line as soon as it is yielded."""

    def write_each(pairs: Iterable[Pair], out: bytearray) -> None:
        for key, value in pairs:
            out += write(key, value)
            out += b"\n"

    if (protocol := _stock_protocol(write)) is None:
        return write_each
    dumps = protocol._dumps
    keys, values = _Encodings(dumps, b"\t"), _Encodings(dumps, b"\n")

    def write_known(pairs: Iterable[Pair], out: bytearray) -> None:
        for key, value in pairs:
            # Exact types, since 1, 1.0 and True are one key of a dict.
            is_plain = type(key) is str or type(key) is int or key is None
            out += keys[key] if is_plain else dumps(key) + b"\t"
            is_plain = type(value) is int or type(value) is str or value is None
            out += values[value] if is_plain else dumps(value) + b"\n"

    return write_known


class _Decodings(dict[bytes, Any]):
    def __init__(self, loads: Callable[[bytes], Any]) -> None:
        self._loads = loads

    def __missing__(self, encoded: bytes) -> Any:
        value = self._loads(encoded)
        if type(value) in _IMMUTABLE and len(encoded) <= _LONGEST_REMEMBERED:
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[encoded] = value
        return value


def reader(read: Callable[[bytes], Pair]) -> Callable[[Iterator[bytes]], Iterator[Pair]]:
    if (protocol := _stock_protocol(read)) is None:
        return lambda lines: map(read, lines)
    loads, values = protocol._loads, _Decodings(protocol._loads)
    last_key: tuple[bytes | None, Any] = None, None

    def read_known(lines: Iterator[bytes]) -> Iterator[Pair]:
        nonlocal last_key
        (last_encoded, key), repeatable = last_key, None
        for line in lines:
            if line != repeatable:
                encoded, value = line.split(b"\t", 1)
                if encoded != last_encoded:
                    last_encoded, key = last_key = encoded, loads(encoded)
                pair = key, values[value]
                repeatable = line if type(pair[1]) in _IMMUTABLE else None
            yield pair

    return read_known
