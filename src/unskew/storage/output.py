"""A job's output, which appears whole or not at all.

    with output.staged() as staging:
        ...                                       # tasks write their files under `staging`
        output.prepare(staging, files, report)    # slow, and may fail; readers see no change
        output.publish(staging)                   # quick; readers now see the new output

A job with several outputs prepares them all before it publishes any. The steps and the refusals
are shared. How readers are switched is not: a disk renames a folder, and a store writes a manifest.
"""

import contextlib
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from unskew.errors import InputError, OutputError, StorageError, storage_errors
from unskew.lazy import LazyModule
from unskew.storage.acls import set_acls
from unskew.storage.durability import sync
from unskew.storage.locations import Store
from unskew.storage.manifests import PART_SUFFIX, PARTITION_FOLDER, REPORT, SUCCESS
from unskew.storage.other_users import append, shut_others_out, take
from unskew.storage.owned_folders import OwnedFolder, sweep
from unskew.storage.parts import OutputFile
from unskew.storage.permissions import OldAccess, apply_umask, tree_of
from unskew.storage.swapping import (
    STAGING_PREFIX,
    new_folder,
    restore_missing,
    restore_old,
    swap_in,
    sweep_turn,
    turn,
)
from unskew.storage.umask import current_umask

if TYPE_CHECKING:
    from urllib import parse
else:
    parse = LazyModule("urllib.parse")  # for a rare clash of two folders' names

_MOST_SWAPS = 100
_MARKS = {SUCCESS, REPORT}
_OUR_FILES = rf"part-\d+{PART_SUFFIX}|\.DS_Store"

Seen = TypeVar("Seen")


class Output(ABC):
    path: str  # a real path, or a name on the store that is safe to show
    store: Store | None

    @abstractmethod
    def staged(self) -> contextlib.AbstractContextManager[str]:
        """Gives a hidden folder for the tasks' files. Leaving removes all that is unpublished."""

    @abstractmethod
    def prepare(self, staging: str, files: Sequence[OutputFile], report: str) -> None:
        """Puts the files together, and checks that the output may still be written."""

    @abstractmethod
    def publish(self, staging: str) -> None:
        """Switches readers to what was prepared."""

    def overlaps(self, other: "Output") -> bool:
        """Whether the two are the same folder, or one is inside the other."""
        first, second = sorted(os.path.join(output.path, "") for output in (self, other))
        return second.startswith(first)

    def _require_inputs_outside(self, inputs: Iterable[str], shown_name: str) -> None:
        for path in inputs:
            if path.startswith(self.path + "/"):
                raise OutputError(f"{shown_name!r} holds the job's input {path!r}; write elsewhere")


class LocalOutput(Output):
    """Built in a hidden folder beside its path, and swapped in when whole.

    The order matters after a power cut. Every file and folder of the new output is synced, then it
    is swapped in, then its parent is synced, and only then is the old output removed.
    """

    store = None
    _needs_turn = False  # whether it would lose rows if another job published at the same moment

    def __init__(self, name: str, overwrite: bool, inputs: Iterable[str]) -> None:
        self._name, self._overwrite = name, overwrite
        if not name:
            raise OutputError("the output is ''; name a folder")
        self.path = os.path.realpath(os.path.expanduser(name))
        self._parent, folder_name = os.path.split(self.path)
        if len(os.fsencode(folder_name)) > 255:
            raise OutputError(f"the output's name {folder_name!r} is over 255 bytes; shorten it")
        sweep_staging(self.path)
        self._user, self._umask = os.getuid(), current_umask()
        self._made_parents: list[str] = []
        self._has_old_access = False
        self._replaces = self._consistently(self._is_there_to_replace)
        if self._replaces:
            self._require_inputs_outside(inputs, name)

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

    def prepare(self, staging: str, files: Sequence[OutputFile], report: str) -> None:
        new = new_folder(staging)
        with storage_errors(self._name):
            shut_others_out(staging)
            os.mkdir(new)
            assemble(new, files)
            self._mark(new, report)
            sync(self._set_access(new))

    def publish(self, staging: str) -> None:
        with storage_errors(self._name):
            for _ in range(_MOST_SWAPS):
                if self._swapped_in(staging):
                    break
                self._renew(staging)
            else:
                raise OutputError(f"other jobs keep replacing {self._name!r}; write elsewhere")
            sync([self.path, *map(os.path.dirname, [self.path, *self._made_parents])])

    def _mark(self, new: str, report: str) -> None:
        for name, text in {REPORT: report, SUCCESS: ""}.items():
            with open(os.path.join(new, name), "w", encoding="utf-8") as file:
                file.write(text)

    def _set_access(self, new: str) -> list[str]:
        """Gives the new output the permissions of any that it will replace. Returns its paths."""
        # Under another user's server, the caller reads the output as one of its group.
        if self._user == os.getuid():
            apply_umask(new, self._umask)
        old = self._consistently(
            lambda: OldAccess(self.path) if self._is_there_to_replace() else None
        )
        self._has_old_access = old is not None
        if old is not None:
            old.pass_on(new)
        folders, files = tree_of(new)
        return [os.path.join(new, name) for name in (*files, *folders)]

    def _renew(self, staging: str) -> None:
        """Prepares the new output for what another job has put in its place."""
        sync(self._set_access(new_folder(staging)))

    def _is_current(self, replaces: bool) -> bool:
        return self._has_old_access or not replaces

    def _swapped_in(self, staging: str) -> bool:
        """False if another job got in between."""
        with turn(staging, self.path, self._needs_turn) as route:
            # Checked again, since someone may have put a file there while the new one was synced.
            replaces = self._consistently(self._is_there_to_replace)
            return self._is_current(replaces) and swap_in(staging, route, self.path, replaces)

    def _consistently(self, look: Callable[[], Seen]) -> Seen:
        """Looks again if the output was swapped meanwhile, as it may have seen some of each."""
        while True:
            before = version_of(self.path)
            try:
                seen = look()
            except (OSError, InputError, OutputError, StorageError):
                if version_of(self.path) == before:
                    raise
            else:
                if version_of(self.path) == before:
                    return seen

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
            names, foreign = set(os.listdir(self.path)), next(_foreign_entries(self.path, ""), None)
        if foreign or (names and not names >= _MARKS):
            why = f"it holds {foreign!r}" if foreign else "it lacks _SUCCESS or _report.json"
            raise not_an_output(self._name, why)
        if not os.access(self.path, os.W_OK) and os.path.isdir(self.path):
            raise OutputError(f"the output {self._name!r} is read-only; allow writing to change it")
        return True


def not_an_output(name: str, reason: str) -> OutputError:
    return OutputError(f"{name!r} is not a job's output, as {reason}; it is left alone")


def already_exists(name: str) -> OutputError:
    return OutputError(
        f"the output {name!r} already exists; choose another path, add to it with a writer's "
        'mode="append", or delete all that it holds with `overwrite`'
    )


def is_a_file(name: str) -> OutputError:
    return OutputError(f"{name!r} is a file, not a job's output; it is left alone")


def assemble(root: str, files: Sequence[OutputFile]) -> None:
    """Moves the staged files to their names under `root`."""
    folders = {"": root}
    for file in files:
        folder, name = os.path.split(file.name)
        target = os.path.join(make_folder(folder, folders), name)
        if file.name in _MARKS or os.path.lexists(target):
            raise OutputError(
                f"the output would hold {file.name!r} twice; have each task put its "
                "mapreduce_task_partition in the names of the files that it writes"
            )
        if not file.sources:
            open(target, "w").close()
            continue
        take(file.sources[0], target)
        for path in file.sources[1:]:
            append(path, target)


def make_folder(folder: str, made: dict[str, str]) -> str:
    """Returns its path. `made` has the paths of the folders so far, by their names."""
    if folder not in made:
        above, name = os.path.split(folder)
        parent = make_folder(above, made)
        try:
            os.mkdir(path := os.path.join(parent, name))
        except FileExistsError:
            column, is_partition, value = name.partition("=")
            if is_partition:
                # This file system takes `k=a` for `k=A`. Escaped in full, no two values are alike.
                escaped = "".join(f"%{byte:02X}" for byte in parse.unquote_to_bytes(value))
                os.mkdir(path := os.path.join(parent, f"{column}={escaped}"))
        made[folder] = path
    return made[folder]


def _foreign_entries(output: str, folder: str) -> Iterator[str]:
    """What no job would have written there. That includes another output inside this one."""
    with os.scandir(os.path.join(output, folder)) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        name = os.path.join(folder, entry.name)
        if entry.is_dir(follow_symlinks=False) and re.fullmatch(PARTITION_FOLDER, entry.name):
            yield from [name] if os.path.ismount(entry.path) else _foreign_entries(output, name)
        elif entry.is_dir() or not (name in _MARKS or re.fullmatch(_OUR_FILES, entry.name)):
            yield name


def version_of(path: str) -> tuple[int, int] | None:
    """It changes when another folder takes this name."""
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        return status.st_ino, status.st_ctime_ns
    return None


def sweep_staging(output: str) -> None:
    restore_missing(output)
    sweep(os.path.dirname(output), STAGING_PREFIX, restore_old)
    sweep_turn(output)
