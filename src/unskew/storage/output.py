"""All or nothing: the output is built in a hidden folder beside it, and swapped in when whole.

The order matters after a power cut. Every file and folder of the new output is synced, then it is
swapped in, then its parent is synced, and only then is the old output removed.
"""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from unskew.errors import OutputError, StorageError, storage_errors
from unskew.storage.acls import set_acls
from unskew.storage.durability import sync
from unskew.storage.locations import Store
from unskew.storage.manifests import PART_SUFFIX, REPORT, SUCCESS
from unskew.storage.owned_folders import OwnedFolder, sweep
from unskew.storage.permissions import OldAccess, apply_umask, current_umask, tree_of
from unskew.storage.swapping import (
    STAGING_PREFIX,
    new_folder,
    restore_missing,
    restore_old,
    swap_in,
)

SMALLEST_PART = 4 << 20
_MOST_SWAPS = 100
_MARKS = {SUCCESS, REPORT}
_OUR_FILES = rf"part-\d+{PART_SUFFIX}|\.DS_Store"
_OUR_FOLDERS = r"[^_.=][^=]*=[^=]*"

Seen = TypeVar("Seen")


class TablePart(Protocol):
    @property
    def folder(self) -> str:
        """Inside the output: "", or one like "year=2024/city=New%20York"."""

    @property
    def path(self) -> str: ...


class Output:
    """Refuses at once a path that the job may not write."""

    store: Store | None = None

    def __init__(self, name: str, overwrite: bool, inputs: Iterable[str]) -> None:
        self._name, self._overwrite = name, overwrite
        if not name:
            raise OutputError("the output is ''; name a folder")
        self.path = os.path.realpath(os.path.expanduser(name))
        self._parent, own_name = os.path.split(self.path)
        if len(os.fsencode(own_name)) > 255:
            raise OutputError(f"the output's name {own_name!r} is over 255 bytes; shorten it")
        sweep_staging(self.path)
        self._user, self._umask = os.getuid(), current_umask()
        self._made_parents: list[str] = []
        self._replaces = self._steadily(self._is_there_to_replace)
        inside = self.path + os.sep
        held = next((path for path in inputs if path.startswith(inside)), None)
        if self._replaces and held:
            raise holds_input(name, held)

    @contextlib.contextmanager
    def staged(self) -> Iterator[str]:
        made, folder = self._made_parents, self._parent
        while not os.path.lexists(folder):
            made.append(folder)
            folder = os.path.dirname(folder)
        try:
            with storage_errors(self._parent):
                staging = OwnedFolder(self._parent, STAGING_PREFIX)
        except StorageError as error:
            raise OutputError(f"cannot create the output {self._name!r}: {error}") from None
        try:
            if self._replaces and sys.platform == "darwin":  # where an inherited ACL beats the mode
                with storage_errors(self._parent):
                    set_acls(staging.path, {})
            yield staging.path
        finally:
            staging.remove()
            with contextlib.suppress(OSError):  # they are empty only if the job failed
                for folder in made:
                    os.rmdir(folder)

    def may_append(self, part: Sequence[str], tail: str) -> bool:
        """Whether this staged file is better added to the part before it than made one itself."""
        return os.path.getsize(tail) < SMALLEST_PART

    def publish(self, staging: str, parts: Sequence[Sequence[str]], report: str) -> None:
        """Each part is made of some files, in turn."""
        with self._publishing(staging, report) as new:
            for number, (part, *rest) in enumerate(parts):
                for path in rest:
                    with open(path, "rb") as source, open(part, "ab") as target:
                        shutil.copyfileobj(source, target, 1 << 20)
                    os.unlink(path)
                os.rename(part, os.path.join(new, part_name(number, len(parts))))
            if not parts:
                open(os.path.join(new, part_name(0, 1)), "w").close()

    def publish_numbered(
        self,
        staging: str,
        parts: Sequence[str | None],
        suffix: str,
        side_files: Sequence[tuple[str, str]],
        report: str,
    ) -> None:
        """A part keeps its number when others are left out. Side files come after their names."""
        named = [(part_name(n, len(parts)) + suffix, own) for n, own in enumerate(parts) if own]
        with self._publishing(staging, report) as new:
            for name, path in [*named, *side_files]:
                if name in _MARKS or os.path.lexists(target := os.path.join(new, name)):
                    raise OutputError(
                        f"the output would hold {name!r} twice; have each task put its "
                        "mapreduce_task_partition in the names of the files that it writes"
                    )
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.rename(path, target)

    def publish_tables(
        self, staging: str, parts: Sequence[TablePart], suffix: str, report: str
    ) -> None:
        """There is at least one part, and those of a folder are in the order of their rows."""
        with self._publishing(staging, report) as new:
            made = {"": new}
            for folder, paths in by_folder(parts):
                place = _make_folder(folder, made)
                for number, path in enumerate(paths):
                    os.rename(path, os.path.join(place, part_name(number, len(paths)) + suffix))

    @contextlib.contextmanager
    def _publishing(self, staging: str, report: str) -> Iterator[str]:
        """Gives the folder to put the parts in, which then becomes the output."""
        new = new_folder(staging)
        with storage_errors(self._name):
            os.mkdir(new)
            yield new
            for name, text in {REPORT: report, SUCCESS: ""}.items():
                with open(os.path.join(new, name), "w", encoding="utf-8") as file:
                    file.write(text)
            # Under another user's server, the caller reads the output as one of its group.
            if self._user == os.getuid():
                apply_umask(new, self._umask)
            if not any(self._swapped_in(staging) for _ in range(_MOST_SWAPS)):
                raise OutputError(f"other jobs keep replacing {self._name!r}; write elsewhere")
            sync([self.path, *map(os.path.dirname, [self.path, *self._made_parents])])

    def _swapped_in(self, staging: str) -> bool:
        """False if another job got in between, so that the output must be looked at again."""
        new = new_folder(staging)
        old = self._steadily(lambda: OldAccess(self.path) if self._is_there_to_replace() else None)
        if old is not None:
            old.pass_on(new)
        folders, files = tree_of(new)
        sync([os.path.join(new, name) for name in (*files, *folders)])
        # Again, since a sync may take long enough for someone to put a file there.
        replaces = self._steadily(self._is_there_to_replace)
        return (old is not None or not replaces) and swap_in(staging, self.path, replaces)

    def _steadily(self, look: Callable[[], Seen]) -> Seen:
        """Looks again if the output was swapped meanwhile, as the old one may be half removed."""
        while True:
            before = _version_of(self.path)
            try:
                return look()
            except (OSError, OutputError, StorageError):
                if _version_of(self.path) == before:
                    raise

    def _is_there_to_replace(self) -> bool:
        if not os.path.lexists(self.path):
            return False
        if not self._overwrite:
            raise already_exists(self._name)
        if not os.path.isdir(self.path):
            raise is_a_file(self._name)
        if os.path.ismount(self.path):
            raise OutputError(f"{self._name!r} is a mount point; name a folder inside it")
        with storage_errors(self._name):
            names, stranger = set(os.listdir(self.path)), next(_strangers(self.path, ""), None)
        if stranger or (names and not names >= _MARKS):
            why = f"it holds {stranger!r}" if stranger else "it lacks _SUCCESS or _report.json"
            raise OutputError(f"{self._name!r} is not a job's output, as {why}; it is left alone")
        if not os.access(self.path, os.W_OK) and os.path.isdir(self.path):
            raise OutputError(
                f"the output {self._name!r} is read-only; allow writing to replace it"
            )
        return True


def holds_input(name: str, held: str) -> OutputError:
    return OutputError(f"{name!r} holds the job's input {held!r}; write elsewhere")


def already_exists(name: str) -> OutputError:
    return OutputError(
        f"the output {name!r} already exists; choose another path, or replace it with `overwrite`"
    )


def is_a_file(name: str) -> OutputError:
    return OutputError(f"{name!r} is a file, not a job's output; it is left alone")


def by_folder(parts: Sequence[TablePart]) -> list[tuple[str, list[str]]]:
    paths: dict[str, list[str]] = {}
    for part in parts:
        paths.setdefault(part.folder, []).append(part.path)
    return sorted(paths.items())


def part_name(number: int, parts: int) -> str:
    return f"part-{number:0{max(5, len(str(parts - 1)))}}"


def _make_folder(folder: str, made: dict[str, str]) -> str:
    if folder not in made:
        above, _, name = folder.rpartition("/")
        parent = _make_folder(above, made)
        try:
            os.mkdir(path := os.path.join(parent, name))
        except FileExistsError:
            from urllib.parse import unquote_to_bytes

            # This file system takes `k=a` for `k=A`. Escaped in full, no two values are alike.
            column, _, value = name.partition("=")
            escaped = "".join(f"%{byte:02X}" for byte in unquote_to_bytes(value))
            os.mkdir(path := os.path.join(parent, f"{column}={escaped}"))
        made[folder] = path
    return made[folder]


def _strangers(output: str, folder: str) -> Iterator[str]:
    """What no job would have written there. That includes another output inside this one."""
    with os.scandir(os.path.join(output, folder)) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        name = os.path.join(folder, entry.name)
        if entry.is_dir(follow_symlinks=False) and re.fullmatch(_OUR_FOLDERS, entry.name):
            yield from [name] if os.path.ismount(entry.path) else _strangers(output, name)
        elif entry.is_dir() or not (name in _MARKS or re.fullmatch(_OUR_FILES, entry.name)):
            yield name


def _version_of(path: str) -> tuple[int, int] | None:
    """It changes when another folder takes this name."""
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        return status.st_ino, status.st_ctime_ns
    return None


def sweep_staging(output: str) -> None:
    restore_missing(output)
    sweep(os.path.dirname(output), STAGING_PREFIX, restore_old)
