"""One file or object of a job's input, as it was listed."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, cast

from unskew.errors import InputError
from unskew.storage.lazy_imports import object_reader
from unskew.storage.locations import Store

_MOST_FILES = 1_000_000


class NoInput(InputError):
    """A path or a glob that gives no files."""


class InputFile(NamedTuple):
    name: str  # as the user would write it, less any secrets
    path: str
    size: int
    modified_ns: int
    codec: str | None
    depth: int = 0  # how many of the folders above it were found, and not spelled out by the user
    store: Store | None = None


def any_in_store(files: Iterable[InputFile]) -> bool:
    return any(file.store is not None for file in files)


@contextmanager
def open_input(file: InputFile, stop: int | None = None) -> Iterator[BinaryIO]:
    """Splits were cut by the listed size, so a file that has changed since is refused.

    `stop` is about where the reading will end.
    """
    if file.store is not None:
        with object_reader.ObjectReader(
            file.store, file.name, file.size, file.modified_ns
        ) as reader:
            reader.stop_near(file.size if stop is None else stop)
            yield cast(BinaryIO, reader)
        return
    with input_errors(file.name), _opened(file) as opened:
        _compare_with_listing(file, opened)
        yield opened
        _compare_with_listing(file, opened)


def _opened(file: InputFile) -> BinaryIO:
    try:
        return open(file.path, "rb")
    except FileNotFoundError:
        raise removed(file.name) from None


def removed(name: str) -> InputError:
    return InputError(
        f"{name!r} was removed while the job ran, as happens when another job replaces its "
        "partition or its output; run the job again"
    )


def changed(name: str) -> InputError:
    return InputError(f"{name!r} changed while the job ran; run it on a copy")


def require_unchanged(file: InputFile) -> None:
    with open_input(file):
        pass


def _compare_with_listing(file: InputFile, opened: BinaryIO) -> None:
    now = os.fstat(opened.fileno())
    if (now.st_size, now.st_mtime_ns) != (file.size, file.modified_ns):
        raise changed(file.name)


@contextmanager
def input_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {name!r}: {error.strerror or error}") from None


def is_system_failure(error: Exception) -> bool:
    """Whether the disk or the process failed, so that the file's content is not to blame.

    Decoders raise an OSError for bad data too, but with no number, or from a seek out of range.
    """
    has_number = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
    return has_number or isinstance(error, MemoryError)


def require_few_files(count: int) -> None:
    if count > _MOST_FILES:
        raise InputError(
            f"the input has {count:,} files, past the limit of {_MOST_FILES:,}; "
            "join the small ones, or run a job on each part of them"
        )


def is_glob(pattern: str) -> bool:
    return any(wildcard in pattern for wildcard in "*?[")
