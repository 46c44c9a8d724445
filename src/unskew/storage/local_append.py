"""Adds to a folder by swapping in another, which has the new parts and hard links to the old."""

import os
import shutil
from collections.abc import Callable, Sequence

from unskew.errors import storage_errors
from unskew.storage.appending import Addition, AppendedOutput, Parts
from unskew.storage.durability import sync
from unskew.storage.input_files import InputFile
from unskew.storage.other_users import shut_others_out
from unskew.storage.output import LocalOutput, Seen, assemble, make_folder, version_of
from unskew.storage.parts import OutputFile
from unskew.storage.permissions import copy_access, tree_of
from unskew.storage.swapping import new_folder


class LocalAppend(AppendedOutput, LocalOutput):
    _needs_turn = True

    def __init__(self, name: str, mode: str) -> None:
        super().__init__(name, overwrite=True, inputs=())
        self._files: list[OutputFile] = []
        self._begin(mode)

    def inspected(self, look: Callable[[Parts], Seen]) -> Seen:
        with storage_errors(self._name):
            return self._consistently(lambda: look(self._parts()))

    def prepare_addition(
        self, staging: str, files: Sequence[OutputFile], report: str, addition: Addition
    ) -> None:
        # The new parts stay here, in case the folder must be built again.
        joined = os.path.join(staging, "added")
        with storage_errors(self._name):
            shut_others_out(staging)
            os.mkdir(joined)
            assemble(joined, [OutputFile(str(n), file.sources) for n, file in enumerate(files)])
            self._files = [OutputFile(f.name, (f"{joined}/{n}",)) for n, f in enumerate(files)]
            self._report, self._addition = report, addition
            self._renew(staging)

    def receipts(self) -> list[str]:
        return [_identity(file.sources[0]) for file in self._files[:1]]

    def has_any(self, receipts: Sequence[str]) -> bool:
        return bool(receipts) and self.inspected(
            lambda parts: any(_identity(part.path) in receipts for part in parts.values())
        )

    def _renew(self, staging: str) -> None:
        self._consistently(lambda: self._build(new_folder(staging)))

    def _build(self, new: str) -> None:
        self._base = version_of(self.path), self._parts()
        kept, added = self._merged(self._base[1], self._files, self._addition)
        shutil.rmtree(new, ignore_errors=True)
        os.mkdir(new)
        folders = {"": new}
        for name in kept:
            make_folder(os.path.dirname(name), folders)
        for file in added:
            folder, name = os.path.split(file.name)
            _link(file.sources[0], os.path.join(make_folder(folder, folders), name))
        self._mark(new, self._report)
        # Before the old parts come, as a change to a link is a change to the old output.
        unsynced = self._set_access(new)
        for name in kept:
            if not _link(os.path.join(self.path, name), path := os.path.join(new, name)):
                unsynced.insert(0, path)
        sync(unsynced)

    def _is_current(self, replaces: bool) -> bool:
        return self._base == self.inspected(lambda parts: (version_of(self.path), parts))

    def _parts(self) -> dict[str, InputFile]:
        names = tree_of(self.path)[1] if self._is_there_to_replace() else []
        parts = {}
        for name in sorted(name for name in names if os.path.basename(name).startswith("part-")):
            status = os.stat(path := os.path.join(self.path, name))
            parts[name] = InputFile(path, path, status.st_size, status.st_mtime_ns, None)
        return parts


def _link(source: str, target: str) -> bool:
    """False if it made a copy. Linux links another user's file only for one who may write it."""
    try:
        os.link(source, target, follow_symlinks=False)
    except FileExistsError:
        raise
    except OSError:
        shutil.copy2(source, target)  # with its time of change, which readers compare
        copy_access(source, target)
        return False
    return True


def _identity(path: str) -> str:
    status = os.stat(path)
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
