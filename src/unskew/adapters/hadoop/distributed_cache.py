"""Ships files, folders and archives to every task's working folder, as Hadoop's cache does."""

import io
import os
import shutil
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from unskew.errors import ConfigError, InputError
from unskew.lazy import LazyModule
from unskew.storage.input_files import input_errors
from unskew.storage.locations import locate

if TYPE_CHECKING:
    import tarfile
    import zipfile
else:
    tarfile, zipfile = LazyModule("tarfile"), LazyModule("zipfile")

# Files travel inside the job up to this total size. Each worker copies the others from their paths.
_MOST_EMBEDDED_BYTES = 64 << 20
_READ_AND_RUN = 0o555


class MissingFileError(InputError):
    """A file that the job was to ship does not exist, or cannot be read."""


class ShippedFile(NamedTuple):
    name: str  # The path in the working folder. It has slashes if the file is in a shipped folder.
    path: str
    is_archive: bool = False
    content: bytes | None = None


def shipped_file(given: str, is_archive: bool = False) -> ShippedFile:
    """Parses `PATH` or `PATH#ALIAS`."""
    location, _, alias = (given, "", "") if os.path.lexists(given) else given.partition("#")
    store, path = locate(location)
    if store is not None:
        raise ConfigError(f"cannot ship {path!r}; copy it to this machine first")
    path = os.path.abspath(os.path.expanduser(path))
    if not os.access(path, os.R_OK):
        raise MissingFileError(f"the file {location!r} does not exist, or cannot be read")
    if "/" in alias or alias in (".", ".."):
        raise ConfigError(f"the alias in {given!r} must be a plain name")
    return ShippedFile(
        alias or os.path.basename(path), path, is_archive and not os.path.isdir(path)
    )


def embed_contents(files: Iterable[ShippedFile]) -> list[ShippedFile]:
    """Expands folders, and reads the files' contents, smallest first, while there is room."""
    by_name: dict[str, ShippedFile] = {}
    for file in files:
        if (other := by_name.setdefault(file.name, file)) != file:
            raise ConfigError(
                f"{other.path!r} and {file.path!r} would both be shipped as {file.name!r}; "
                "give one another name, as in PATH#NAME"
            )
    sized = []
    for file in (inner for entry in by_name.values() for inner in _files_in(entry, ())):
        with input_errors(file.path):
            sized.append((os.path.getsize(file.path), file))
    found, room = [], _MOST_EMBEDDED_BYTES
    for size, file in sorted(sized):
        if (room := room - size) >= 0:
            with input_errors(file.path), open(file.path, "rb") as opened:
                file = file._replace(content=opened.read())
        found.append(file)
    return found


def _files_in(file: ShippedFile, ancestors: tuple[str, ...]) -> list[ShippedFile]:
    if not os.path.isdir(file.path):
        return [file]
    if (real := os.path.realpath(file.path)) in ancestors:
        return []
    with input_errors(file.path):
        inside = [
            ShippedFile(f"{file.name}/{n}", f"{file.path}/{n}") for n in os.listdir(file.path)
        ]
    return [inner for entry in inside for inner in _files_in(entry, (*ancestors, real))]


def unpack(files: Sequence[ShippedFile], folder: str) -> str:
    os.mkdir(folder)
    for file in files:
        os.makedirs(os.path.dirname(target := os.path.join(folder, file.name)), exist_ok=True)
        with input_errors(file.path):
            source = open(file.path, "rb") if file.content is None else io.BytesIO(file.content)  # noqa: SIM115
        with source:
            if not (file.is_archive and _extracted(source, file, target)):
                source.seek(0)
                with open(target, "wb") as copy:
                    shutil.copyfileobj(source, copy)
                os.chmod(target, _READ_AND_RUN)
    return folder


def _extracted(source: io.BufferedIOBase, file: ShippedFile, folder: str) -> bool:
    """Returns False if the file is not named like an archive. Hadoop ships such a file as it is."""
    name = file.path.lower()
    try:
        if name.endswith((".zip", ".jar", ".egg", ".whl")):
            zipfile.ZipFile(source).extractall(folder)
        elif name.endswith((".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tbz2", ".tar.xz")):
            if not hasattr(tarfile, "tar_filter"):
                raise ConfigError(
                    f"Python before 3.11.4 cannot unpack {file.path!r} safely; upgrade it, or "
                    "ship a zip file or a folder"
                )
            # This filter keeps the members inside the folder, and allows a venv's links.
            tarfile.open(fileobj=source).extractall(folder, filter="tar")
        else:
            return False
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"cannot unpack the archive {file.path!r}: {error}") from None
    os.makedirs(folder, exist_ok=True)
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, member) for member in names):
            if not os.path.islink(path):
                os.chmod(path, _READ_AND_RUN)
    return True
