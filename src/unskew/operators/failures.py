"""Turns an exception into plain data, which always survives the trip to the driver."""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from unskew.errors import Error, InputError, StorageError, UserCodeError
from unskew.lazy import LazyModule
from unskew.operators.locations import Place, place_of
from unskew.operators.remedies import remedy_for
from unskew.shuffle.pickling import dump_value, unpickled

if TYPE_CHECKING:
    import traceback
else:
    traceback = LazyModule("traceback")  # only a failure should pay for this import

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OUR_KERNELS = ("src/unskew/", "unskew/")
_LARGEST_CAUSE = 1 << 20
_DEBUGGER_ADVICE = "A worker has no terminal. To debug a function, use `Engine(workers=0)`."


class Failure(NamedTuple):
    kind: type[Error]
    message: str
    is_final: bool = False  # whether the task has ruled out a retry
    place: Place = Place()
    # The user's exception: pickled, or itself if it was raised in the caller's own process.
    cause: bytes | BaseException | None = None
    blames_file: bool = False
    is_outage: bool = False
    endpoint: str | None = None

    @property
    def is_retryable(self) -> bool:
        return self.kind is UserCodeError and not self.is_final

    def error(self) -> Error:
        error = self.kind(self.message)
        _, error.pickled_key, error.path, error.line = self.place
        error.blames_file = self.blames_file
        if isinstance(self.cause, bytes):
            error.pickled_cause = self.cause
        elif self.cause is not None:
            error.__cause__ = self.cause
        return error


def describe_failure(error: BaseException, location: Callable[[], object]) -> Failure:
    if isinstance(error, InputError | StorageError):
        place = Place(path=error.path, line=error.line)
        failure = Failure(type(error), str(error), place=place, blames_file=error.blames_file)
        return failure._replace(is_outage=error.is_outage, endpoint=error.endpoint)
    where = (place := place_of(location)).text
    if isinstance(error, Error) and type(error).__module__ == Error.__module__:
        return Failure(type(error), f"{error} (at {where})" if where else str(error), place=place)
    error = users_error(error)
    headline = f"a function raised {type(error).__name__}" + (f" at {where}" if where else "")
    parts = filter(None, [headline, users_traceback(error), _advice(error)])
    return Failure(UserCodeError, "\n\n".join(parts), place=place, cause=_pickled_error(error))


def _advice(error: BaseException) -> str | None:
    if is_debuggers(error):
        return _DEBUGGER_ADVICE
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    call = next((frame for frame in frames if not is_ours(frame.f_code.co_filename)), None)
    return remedy_for(error, call) if call else None


def load_details(error: Error) -> None:
    """In the caller's process."""
    error.key = unpickled(error.pickled_key)
    if isinstance(cause := unpickled(error.pickled_cause), BaseException):
        error.__cause__ = cause


def users_error(error: BaseException) -> BaseException:
    """Python wraps a `StopIteration` that leaves a generator."""
    cause = error.__cause__
    return cause if type(error) is RuntimeError and isinstance(cause, StopIteration) else error


def is_debuggers(error: BaseException) -> bool:
    return "bdb" in sys.modules and isinstance(error, sys.modules["bdb"].BdbQuit)


def is_ours(filename: str) -> bool:
    return filename.startswith((_OUR_FOLDER, *_OUR_KERNELS))


def _pickled_error(error: BaseException) -> bytes | None:
    """Pickle calls a class with its `args`, which goes wrong if its `__init__` takes others."""
    for form in error, _Uninitialized(error):
        with suppress(Exception):
            data = dump_value(form)
            if len(data) <= _LARGEST_CAUSE and str(pickle.loads(data)) == str(error):
                return data
    return None


class _Uninitialized:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        return _new_error, (type(self._error), self._error.args), vars(self._error)


def _new_error(kind: type[BaseException], arguments: tuple[object, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = arguments
    return error


def users_traceback(error: BaseException) -> str:
    trace = traceback.TracebackException.from_exception(error)
    _hide_our_frames(trace)
    return "".join(trace.format()).rstrip()


def _hide_our_frames(trace: "traceback.TracebackException | None") -> None:
    while trace is not None:
        trace.stack[:] = [frame for frame in trace.stack if not is_ours(frame.filename)]
        trace = trace.__cause__ or trace.__context__
