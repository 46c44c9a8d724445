"""The exceptions. An error's type says who or what is at fault."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Error(Exception):
    """The base of everything that unskew raises.

    Where they are known, `key`, `path` and `line` say what failed, and `report` is the report of
    the failed job. Otherwise they are None. A table's key is a dict of its key columns.

    >>> try:
    ...     unskew.read_text("prices.csv").map(int).collect()
    ... except unskew.Error as error:
    ...     error.line
    1
    """

    key: Any = None
    path: str | None = None
    line: int | None = None
    report: Any = None
    # Whether a job with `rejects` may leave out all of `path`, and go on.
    blames_file = False
    # Whether an object store was busy, failing or out of reach, so that a later try may succeed.
    is_outage = False
    endpoint: str | None = None  # that store's URL, if it is known
    # The key and the cause as a worker sent them. They may be of the user's own classes, so only
    # the caller loads them.
    pickled_key: bytes | None = None
    pickled_cause: bytes | None = None


class ConfigError(Error, ValueError):
    """An argument, an option or a function that cannot be used.

    >>> unskew.from_items([1]).limit(-1)
    Traceback (most recent call last):
    unskew.errors.ConfigError: limit is -1; use a whole number, 0 or more
    """


class InputError(Error):
    """An input file that is missing, unreadable, damaged or undecodable.

    >>> try:
    ...     unskew.read_text("missing.txt").collect()
    ... except unskew.InputError as error:
    ...     print(error)
    the input 'missing.txt' does not exist
    """


class OutputError(Error):
    """An output folder that may not be written or replaced.

    >>> run = unskew.from_items([1]).write_text("out")
    >>> run = unskew.from_items([2]).write_text("out")
    Traceback (most recent call last):
    unskew.errors.OutputError: the output 'out' already exists...
    """


class RecordError(Error):
    """A record, key or value that the operation cannot take.

    >>> unskew.from_items([1, "a"]).sort().collect()
    Traceback (most recent call last):
    unskew.errors.RecordError: ...
    """


class UserCodeError(Error):
    """An exception in one of the job's functions. The message holds its traceback.

    >>> unskew.from_items([0]).map(lambda number: 1 / number).collect()
    Traceback (most recent call last):
    unskew.errors.UserCodeError: ...ZeroDivisionError...
    """


class StorageError(Error):
    """A disk that is full or failing, or a damaged scratch file.

    >>> try:
    ...     run = unskew.from_items(range(3)).write_text("out", resume=True)
    ... except unskew.StorageError:
    ...     print("Free some space, and run this again to go on.")
    """


class WorkerError(Error):
    """Work that killed every worker that tried it, or losses that a cluster could not make good.

    >>> import os
    >>> with unskew.Engine(workers=1):
    ...     unskew.from_items([1]).map(os._exit).collect()
    Traceback (most recent call last):
    unskew.errors.WorkerError: 4 workers in a row died...
    """


class ServerError(Error):
    """A server that cannot be started or reached, or that ended while a job ran.

    >>> unskew.from_items([1]).collect(engine=unskew.Engine(address="no.sock"))
    Traceback (most recent call last):
    unskew.errors.ServerError: ...no.sock...
    """


class Cancelled(Error):
    """A job that was cancelled before it finished.

    >>> import time
    >>> with unskew.Engine(workers=1):
    ...     run = unskew.from_items([60]).map(time.sleep).write_text("out", wait=False)
    ...     run.cancel()
    ...     run.wait()
    Traceback (most recent call last):
    unskew.errors.Cancelled: ...
    """


def bad_file(path: str, message: str, line: int | None = None) -> InputError:
    """For a fault in the file's own bytes, as against one of the disk or of the job's options."""
    error = InputError(message)
    error.path, error.line, error.blames_file = path, line, True
    return error


def mixed_units(path: tuple[str, ...], first: str, second: str) -> RecordError:
    """A task finds this among its own records, and the driver among the tasks'."""
    return RecordError(
        f"write_jsonl writes a duration as a count, and the field {'.'.join(path)!r} has durations "
        f"in both {first} and {second}; convert them to one unit, or give it a type in `schema`"
    )


@contextmanager
def storage_errors(path: str) -> Iterator[None]:
    """Tells our own failed reads and writes apart from an OSError in user code."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StorageError(
                f"the disk is full: cannot write {path!r} ({error.strerror}); "
                "free some space, or put the output or scratch_dir on another disk"
            ) from None
        raise StorageError(f"cannot use {path!r}: {error.strerror or error}") from None
