"""Turns files, folders and globs into the list of a job's input files."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate, groupby

from unskew.errors import InputError
from unskew.storage.compression import SIGNATURE_SIZE, codec_of
from unskew.storage.input_files import (
    NOT_INPUT,
    InputFile,
    NoInput,
    input_errors,
    is_glob,
    no_input,
    require_few_files,
)
from unskew.storage.locations import locate
from unskew.storage.manifests import REPORT, SUCCESS, Manifests, is_part
from unskew.storage.swapping import restore_missing
from unskew.storage.table_formats import TableFormats

# Amazon EMR leaves an empty object so named beside each folder, and copies take it along.
_FOLDER_MARK = "_$folder$"


def list_files(patterns: Sequence[str], reads_lines: bool = True) -> list[InputFile]:
    """The files of each pattern in turn, in the order of their names.

    Unless the job `reads_lines`, no file is taken for compressed, or refused as an archive.
    """
    places = list(map(locate, patterns))
    # The shell turns `counts/*` into a list that holds these beside the parts.
    wanted = [own for own in places if os.path.basename(own[1]) not in (SUCCESS, REPORT)]
    files: list[InputFile] = []
    manifests = Manifests(_content, _size)
    table_formats = TableFormats(os.path.isdir, _names_in)
    for store, group in groupby(wanted or places, key=lambda place: place[0]):
        names = [name for _, name in group]
        if store is None:
            for pattern in names:
                found = _expand(pattern, manifests)
                require_few_files(len(files) + len(found))
                own = [_describe(name, _depth(name, pattern), reads_lines) for name in found]
                if found != [_meant(pattern)]:
                    table_formats.refuse(found, "/", os.path.realpath)
                files += _without_aliases(own)
        else:
            from unskew.storage.object_listing import list_objects

            files += list_objects(store, names, reads_lines)
    return [own for own in files if own.size or not own.name.endswith(_FOLDER_MARK)] or files


def _meant(pattern: str) -> str:
    return pattern if os.path.lexists(pattern) else os.path.expanduser(pattern)


def _expand(pattern: str, manifests: Manifests) -> list[str]:
    restore_missing(path := _meant(pattern))
    if is_named := os.path.lexists(path):
        matches = [path]
    elif is_glob(path):
        matches = _glob(path)
    else:
        raise NoInput(f"the input {pattern!r} does not exist")
    # `**` matches a folder and then what is in it.
    names = list(dict.fromkeys(name for match in matches for name in _walk(match, ())))
    if names == [path]:
        manifests.require_listed(_plain(path))
    elif any(map(is_part, names)):  # an output that was copied from a store
        base = _plain(path) if is_named else ""
        listed = set(manifests.honoured(list(map(_plain, names)), [], base))
        names = [name for name in names if _plain(name) in listed]
    if not names:
        raise no_input(pattern, is_folder=is_named)
    return names


def _without_aliases(files: Sequence[InputFile]) -> list[InputFile]:
    """Each file once, under the name that passes through the fewest links."""
    best: dict[str, InputFile] = {}
    for file in files:
        other = best.setdefault(file.path, file)
        if other is not file and _links_in(file.name) < _links_in(other.name):
            best[file.path] = file
    return [file for file in files if best[file.path] is file]


def _links_in(name: str) -> int:
    return sum(map(os.path.islink, accumulate(name.split(os.sep), "{}/{}".format)))


def _names_in(folder: str) -> list[str]:
    return os.listdir(folder) if os.access(folder, os.R_OK) else []


def _plain(name: str) -> str:
    """Unlike `normpath`, it keeps `..`, which may follow a link."""
    return re.sub(r"/(\.?/)+", "/", name).removesuffix("/")


def _content(name: str) -> bytes | None:
    if not os.path.isfile(name):
        return None
    with input_errors(name), open(name, "rb") as file:
        return file.read()


def _size(name: str, _: str) -> int | None:
    return os.path.getsize(name) if os.path.isfile(name) else None


def _glob(pattern: str) -> list[str]:
    from glob import glob

    spelled_out = [part for part in pattern.split(os.sep) if part.startswith(NOT_INPUT)]
    return [
        match
        for match in sorted(glob(pattern, recursive=True), key=lambda name: name.split(os.sep))
        if all(
            not part.startswith(NOT_INPUT) or any(fnmatchcase(part, own) for own in spelled_out)
            for part in match.split(os.sep)
        )
    ]


def _walk(name: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    if not os.path.isdir(name):
        yield name
    elif (real := os.path.realpath(name)) not in ancestors:
        with input_errors(name):
            entries = sorted(os.listdir(name))
        for entry in entries:
            if not entry.startswith(NOT_INPUT):
                yield from _walk(os.path.join(name, entry), (*ancestors, real))


def _depth(name: str, pattern: str) -> int:
    if name == pattern:
        return 0
    named = os.path.commonpath([os.path.abspath(name), os.path.abspath(_meant(pattern))])
    return os.path.relpath(name, named).count(os.sep)


def _describe(name: str, depth: int, reads_lines: bool) -> InputFile:
    with input_errors(name):
        status = os.stat(name)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{name!r} is a pipe or a device; save its content to a file first")
        with open(name, "rb", buffering=0) as file:
            head = file.read(SIGNATURE_SIZE)
    if head and not status.st_size:
        raise InputError(f"{name!r} does not tell its size; save its content to a file first")
    path, codec = os.path.realpath(name), codec_of(name, head) if reads_lines else None
    return InputFile(name, path, status.st_size, status.st_mtime_ns, codec, depth)
