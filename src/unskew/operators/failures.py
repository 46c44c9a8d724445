"""Turns an exception into text, which always survives the trip to the driver."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from unskew.errors import Error, InputError, StorageError, UserCodeError
from unskew.lazy import LazyModule

if TYPE_CHECKING:
    import traceback
else:
    traceback = LazyModule("traceback")  # only a failure should pay for this import

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OUR_KERNELS = ("src/unskew/", "unskew/")


class Failure(NamedTuple):
    kind: type[Error]
    message: str
    is_final: bool = False  # whether the task has ruled out a retry

    @property
    def is_retryable(self) -> bool:
        return self.kind is UserCodeError and not self.is_final

    def error(self) -> Error:
        return self.kind(self.message)


def describe_failure(error: BaseException, location: Callable[[], object]) -> Failure:
    if isinstance(error, InputError | StorageError):
        return Failure(type(error), str(error))
    where = describe_location(location)
    if isinstance(error, Error) and type(error).__module__ == Error.__module__:
        return Failure(type(error), f"{error} (at {where})" if where else str(error))
    if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    trace = traceback.TracebackException.from_exception(error)
    _hide_our_frames(trace)
    headline = f"a function raised {type(error).__name__}" + (f" at {where}" if where else "")
    return Failure(UserCodeError, f"{headline}\n\n{''.join(trace.format()).rstrip()}")


def describe_location(location: Callable[[], object]) -> str:
    try:
        return str(location() or "")
    except Exception:  # a key's own __repr__, or a file that is gone; the first error matters more
        return ""


def _hide_our_frames(trace: "traceback.TracebackException | None") -> None:
    while trace is not None:
        ours = (_OUR_FOLDER, *_OUR_KERNELS)
        trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(ours)]
        trace = trace.__cause__ or trace.__context__


def at_key(key: object) -> str:
    return f"the key {key!r:.200}"
