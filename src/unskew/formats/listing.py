"""Turns files, folders and globs into the list of a job's input files."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import BinaryIO, NamedTuple

from unskew.errors import InputError
from unskew.formats.compression import SIGNATURE_SIZE, codec_of

_NOT_INPUT = ("_", ".")
_BESIDE_PARTS = ("_SUCCESS", "_report.json")


class InputFile(NamedTuple):
    name: str  # as the user would write it
    path: str
    size: int
    modified_ns: int
    codec: str | None
    depth: int = 0  # how many of the folders above it were found, and not spelled out by the user


def list_files(patterns: Sequence[str]) -> list[InputFile]:
    """The files of each pattern in turn, in the order of their names."""
    # The shell turns `counts/*` into a list that holds these beside the parts.
    wanted = [pattern for pattern in patterns if os.path.basename(pattern) not in _BESIDE_PARTS]
    return [
        _describe(name, _depth(name, pattern))
        for pattern in wanted or patterns
        for name in _expand(pattern)
    ]


@contextmanager
def open_input(file: InputFile) -> Iterator[BinaryIO]:
    """Splits were cut by the listed size, so a file that has changed since is refused."""
    with _input_errors(file.name), open(file.path, "rb") as opened:
        _require_unchanged(file, opened)
        yield opened
        _require_unchanged(file, opened)


def _require_unchanged(file: InputFile, opened: BinaryIO) -> None:
    now = os.fstat(opened.fileno())
    if (now.st_size, now.st_mtime_ns) != (file.size, file.modified_ns):
        raise InputError(f"{file.name!r} changed while the job ran; run it on a copy")


@contextmanager
def _input_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {name!r}: {error.strerror or error}") from None


def _expand(pattern: str) -> list[str]:
    path = pattern if os.path.lexists(pattern) else os.path.expanduser(pattern)
    if os.path.lexists(path):
        matches, lack = [path], f"the folder {pattern!r} holds no input files"
    elif any(wildcard in path for wildcard in "*?["):
        matches, lack = _glob(path), f"no files match {pattern!r}"
    else:
        raise InputError(f"the input {pattern!r} does not exist")
    # `**` matches a folder and then what is in it.
    names = list(dict.fromkeys(name for match in matches for name in _walk(match, ())))
    if not names:
        raise InputError(f"{lack} (names that start with '_' or '.' are not input)")
    return names


def _glob(pattern: str) -> list[str]:
    from glob import glob

    spelled_out = [part for part in pattern.split(os.sep) if part.startswith(_NOT_INPUT)]
    return [
        match
        for match in sorted(glob(pattern, recursive=True), key=lambda name: name.split(os.sep))
        if all(
            not part.startswith(_NOT_INPUT) or any(fnmatchcase(part, own) for own in spelled_out)
            for part in match.split(os.sep)
        )
    ]


def _walk(name: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    if not os.path.isdir(name):
        yield name
    elif (real := os.path.realpath(name)) not in ancestors:
        with _input_errors(name):
            entries = sorted(os.listdir(name))
        for entry in entries:
            if not entry.startswith(_NOT_INPUT):
                yield from _walk(os.path.join(name, entry), (*ancestors, real))


def _depth(name: str, pattern: str) -> int:
    if name == pattern:
        return 0
    given = pattern if os.path.lexists(pattern) else os.path.expanduser(pattern)
    named = os.path.commonpath([os.path.abspath(name), os.path.abspath(given)])
    return os.path.relpath(name, named).count(os.sep)


def _describe(name: str, depth: int) -> InputFile:
    with _input_errors(name):
        status = os.stat(name)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{name!r} is a pipe or a device; save its content to a file first")
        with open(name, "rb", buffering=0) as file:
            head = file.read(SIGNATURE_SIZE)
    if head and not status.st_size:
        raise InputError(f"{name!r} does not tell its size; save its content to a file first")
    path = os.path.realpath(name)
    return InputFile(name, path, status.st_size, status.st_mtime_ns, codec_of(name, head), depth)
