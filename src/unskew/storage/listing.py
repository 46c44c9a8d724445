"""Turns files, folders and globs into the list of a job's input files.

The rules are all here, and are the same for a disk and for an object store.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain, groupby
from posixpath import basename, dirname, normpath

from unskew.errors import InputError
from unskew.storage.concurrency import concurrent_map
from unskew.storage.file_entry import FileEntry
from unskew.storage.file_systems import FileSystem, FoundFile
from unskew.storage.folder_pruning import HIDDEN, FolderFilter, FolderPruner
from unskew.storage.input_files import InputFile, NoInput, is_glob, require_few_files
from unskew.storage.lazy_imports import object_files
from unskew.storage.local_files import LocalFileSystem
from unskew.storage.locations import Store, locate
from unskew.storage.manifests import REPORT, SUCCESS, Manifests, is_part
from unskew.storage.table_formats import TableFormats

# Amazon EMR leaves an empty object so named beside each folder, and copies take it along.
_FOLDER_MARK = "_$folder$"
_MOST_LISTINGS = 10


def list_files(
    patterns: Sequence[str], reads_lines: bool = True, folder_filter: FolderFilter | None = None
) -> list[InputFile]:
    """The files of each pattern in turn, in the order of their names.

    Unless the job `reads_lines`, no file is taken for compressed, or refused as an archive.
    A pattern of which `folder_filter` leaves no file gives them all, for the sake of their columns.
    """
    located = [locate(pattern, keeps_slashes=True) for pattern in patterns]
    # The shell turns `counts/*` into a list that holds these beside the parts.
    wanted = [(store, name) for store, name in located if basename(name) not in (SUCCESS, REPORT)]
    files: list[InputFile] = []
    for store, group in groupby(wanted or located, key=lambda location: location[0]):
        names = [name for _, name in group]
        files += _consistent_listing(store, names, reads_lines, folder_filter, len(files))
    return [file for file in files if file.size or not file.name.endswith(_FOLDER_MARK)] or files


def _consistent_listing(
    store: Store | None,
    patterns: Sequence[str],
    reads_lines: bool,
    folder_filter: FolderFilter | None,
    earlier_files: int,
) -> list[InputFile]:
    """Begins again if a job publishes meanwhile, as it may have seen some of each version."""
    for attempt in range(1, _MOST_LISTINGS + 1):
        file_system = file_system_of(store)
        find = _Lister(file_system, folder_filter).find
        try:
            found = list(
                concurrent_map(find, patterns, file_system.is_remote and len(patterns) > 1)
            )
            require_few_files(earlier_files + sum(map(len, found)))
            files = file_system.input_files(found, reads_lines)
        except InputError:
            if attempt == _MOST_LISTINGS or not file_system.has_changed():
                raise
        else:
            if not file_system.has_changed():
                return files
    raise InputError(f"other jobs keep changing {patterns[0]!r} while it is listed; try again")


def file_system_of(store: Store | None) -> FileSystem:
    return LocalFileSystem() if store is None else object_files.ObjectFileSystem(store)


class _Lister:
    def __init__(self, file_system: FileSystem, folder_filter: FolderFilter | None) -> None:
        self._files, self._folder_filter = file_system, folder_filter
        self._manifests, self._table_formats = Manifests(file_system), TableFormats(file_system)

    def find(self, pattern: str) -> list[FoundFile]:
        *likelier, last = self._files.spellings(pattern)
        for spelling in likelier:
            with suppress(NoInput):
                return self._find(spelling)
        return self._find(last)

    def _find(self, pattern: str) -> list[FoundFile]:
        """`base` is the last folder that the pattern spells out."""
        path, root = self._files.resolve(pattern), self._files.root
        if (named := self._files.entry(path)) is not None:
            if not named.is_folder:
                self._manifests.require_listed(self._tidied(path))
                return [FoundFile(named, depth=0)]
            base, segments = path, list[str]()
        elif is_glob(path[len(root) :]):
            base, segments = _split_glob(path, root)
        else:
            raise NoInput(f"the input {pattern!r} does not exist")
        entries = self._matching(base, segments, self._folder_filter)
        if not entries:
            lack = f"no files match {pattern!r}"
            if base and self._files.entry(base) is None:
                raise NoInput(f"{lack}, as the folder {base!r} does not exist")
            if named is not None:
                lack = f"the folder {pattern!r} holds no input files"
            raise NoInput(f"{lack} (names that start with '_' or '.' are not input)")
        self._table_formats.refuse((entry.name for entry in entries), base)
        return [FoundFile(entry, _depth(entry.name, base)) for entry in entries]

    def _matching(
        self, base: str, segments: Sequence[str], folder_filter: FolderFilter | None
    ) -> list[FileEntry]:
        pruner = FolderPruner(self._files, base, folder_filter)
        files, marks = self._files_in(self._glob(base, segments, pruner), pruner)
        entries = self._committed(files, marks, base, pruner.skipped)
        return entries if entries or not pruner.skipped else self._matching(base, segments, None)

    def _glob(self, base: str, segments: Sequence[str], pruner: FolderPruner) -> list[FileEntry]:
        """Level by level, so that `logs/2024-*/` does not list the other years' objects.

        As in the shell, a local folder that cannot be listed has no matches. A store's refusal
        is an error, which `prefetch` raises.
        """
        matches = [FileEntry(base, is_folder=True)]
        for segment in segments:
            matches = [entry for entry in matches if entry.is_folder]
            if not (segment or self._files.has_exact_names):  # after a doubled or a final slash
                continue
            folders = pruner.kept(matches)
            if segment == "**":
                pruner.prefetch(folders)
            else:
                self._files.prefetch(folders, is_recursive=False)
            found = (self._match(name, segment, pruner.skipped) for name in folders)
            matches = list(dict.fromkeys(chain.from_iterable(found)))
        return matches

    def _match(self, folder: str, segment: str, skipped: Container[str]) -> Iterable[FileEntry]:
        if segment == "**":
            if not self._files.is_folder(folder):
                return []
            below = self._descendants(folder, skipped, is_strict=False)
            return [FileEntry(folder, True), *(entry for entry in below if entry.is_folder)]
        if not is_glob(segment):
            return self._files.children_named(folder, segment)
        return [
            entry
            for entry in self._files.visible_children(folder)
            if fnmatchcase(entry.base_name, segment)
            if segment.startswith(HIDDEN) or not entry.base_name.startswith(HIDDEN)
        ]

    def _files_in(
        self, matches: Sequence[FileEntry], pruner: FolderPruner
    ) -> tuple[list[FileEntry], list[str]]:
        """The files among and under these, in order, and the names of the `_SUCCESS` files."""
        files = {entry.name: entry for entry in matches if not entry.is_folder}
        pruner.prefetch(folders := pruner.kept(matches))
        marks, walked = [], set[str]()
        for folder in folders:
            # `**` matches a folder, and then those that are in it.
            below = self._descendants(folder, pruner.skipped, is_strict=True)
            for entry in () if folder in walked else below:
                if entry.is_folder:
                    walked.add(entry.name)
                elif entry.base_name == SUCCESS:
                    marks.append(entry.name)
                else:
                    files[entry.name] = entry
        return sorted(files.values(), key=lambda entry: entry.name.split("/")), marks

    def _descendants(
        self, folder: str, skipped: Container[str], is_strict: bool, ancestors: tuple[str, ...] = ()
    ) -> Iterator[FileEntry]:
        """Of the hidden ones, only `_SUCCESS` files. If `is_strict`, every folder must list."""
        ancestors = ancestors or (self._files.real_path(folder),)
        children = self._files.children if is_strict else self._files.visible_children
        for entry in children(folder):
            is_hidden = entry.base_name.startswith(HIDDEN)
            if not entry.is_folder:
                if not is_hidden or entry.base_name == SUCCESS:
                    yield entry
            elif is_hidden or entry.name in skipped:
                continue
            # A link may lead back to a folder above.
            elif (real := self._files.real_path(entry.name)) not in ancestors:
                yield entry
                yield from self._descendants(entry.name, skipped, is_strict, (*ancestors, real))

    def _committed(
        self, files: list[FileEntry], marks: list[str], base: str, skipped: Iterable[str]
    ) -> list[FileEntry]:
        """Without those that an output's manifest leaves out, in a store or in a copy from one."""
        if not marks and not any(is_part(entry.name) for entry in files):
            return files
        names = [self._tidied(entry.name) for entry in files]
        marks, unlisted = list(map(self._tidied, marks)), set(map(self._tidied, skipped))
        kept = set(self._manifests.committed(names, marks, self._tidied(base), unlisted))
        return [entry for entry, name in zip(files, names, strict=True) if name in kept]

    def _tidied(self, name: str) -> str:
        """Unlike `normpath`, it keeps `..`, which may follow a link."""
        if self._files.has_exact_names:
            return name
        return re.sub(r"/(\.?/)+", "/", name + "/").removesuffix("/")


def _split_glob(glob: str, root: str) -> tuple[str, list[str]]:
    """Turns "logs/2024/*/a" into the folder "logs/2024" and the segments "*" and "a"."""
    segments = glob[len(root) :].split("/")
    first = next(index for index, segment in enumerate(segments) if is_glob(segment))
    if root:
        return root + "/".join(segments[:first]), segments[first:]
    return dirname("/".join(segments[: first + 1])), segments[first:]


def _depth(name: str, base: str) -> int:
    return normpath(name[len(base) :].lstrip("/")).count("/")
