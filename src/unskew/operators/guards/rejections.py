"""A failed call as plain text, and a task's rejects on their way to the driver."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from unskew.errors import Error
from unskew.formats.splits import FileLocation, RowLocation
from unskew.formats.text.reader import LineLocation
from unskew.lazy import LazyModule
from unskew.operators.failures import users_error, users_traceback
from unskew.operators.fault_tolerance import CallLost, RejectBlock, Tally
from unskew.operators.locations import KeyLocation

if TYPE_CHECKING:
    import msgspec
else:
    msgspec = LazyModule("msgspec")  # only a reject should pay for this import

NO_RECORD: Any = object()
_BLOCK_SIZE = 1 << 18


class Rejection(NamedTuple):
    """It may travel through a shuffle in place of a value, so that its key is rejected once."""

    error: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Self:
        if isinstance(error, CallLost):
            return cls(error.error, error.traceback)
        error = users_error(error)
        try:
            text = str(error)
        except Exception:
            text = "<its text cannot be shown>"
        is_ours = type(error).__module__ == Error.__module__
        headline = f"{type(error).__name__}: {text}" if text else type(error).__name__
        return cls(headline, "" if is_ours else users_traceback(error))


class RejectLog:
    def __init__(
        self,
        attempt: int,
        announce: Callable[[RejectBlock], None],
        tallies: Callable[[], Mapping[str, Tally]],
    ) -> None:
        self._attempt, self._announce, self._tallies = attempt, announce, tallies
        self._lines = bytearray()

    def add(
        self, step: str, rejection: Rejection, location: object, record: Any, **more: Any
    ) -> None:
        fields, line = {"step": step, **rejection._asdict()}, None
        if isinstance(location, KeyLocation):
            more["key"] = location.named_key
        elif isinstance(location, RowLocation):
            more.update(path=location.name, line=location.row)
        elif isinstance(location, FileLocation):
            more["path"] = location.name
        elif isinstance(location, LineLocation):
            more["path"] = location.file.name
            if location.line_in_block is not None:
                line = location.file.path, location.form, *location[2:]
        if record is not NO_RECORD:
            more["record"] = record
        self._lines += reject_line(fields | more, line).encode()
        if len(self._lines) >= _BLOCK_SIZE:
            self.flush()

    def flush(self) -> None:
        if self._lines:
            lines, self._lines = bytes(self._lines), bytearray()
            self._announce(RejectBlock(attempt=self._attempt, lines=lines, tallies=self._tallies()))


def reject_line(fields: Mapping[str, Any], line: object) -> str:
    """As a `RejectBlock` has it."""
    pairs = (f'"{name}":{_as_json(value)}' for name, value in fields.items())
    return json.dumps([fields["step"], ",".join(pairs), line]) + "\n"


def _as_json(value: Any) -> str:
    """What JSON has no form for is given as text, so that no record keeps a reject unwritten."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    with suppress(Exception):
        return msgspec.json.encode(value, enc_hook=_plain).decode()
    with suppress(Exception):
        text = value if isinstance(value, str) else repr(value)
        return json.dumps(text.encode(errors="backslashreplace").decode(), ensure_ascii=False)
    return json.dumps(f"<{type(value).__name__}>")


def _plain(value: Any) -> Any:
    for method in "isoformat", "tolist":  # of pandas' times, and of NumPy's arrays and numbers
        if hasattr(value, method):
            return getattr(value, method)()
    return str.__str__(value) if isinstance(value, str) else repr(value)
