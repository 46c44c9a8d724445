"""An object store, as the lister sees it, with a request for each page of names, not each object.

The threads of several patterns share what has been listed. So a listing is recorded only when it
is whole, and `_walked` is updated last.
"""

from collections.abc import Sequence
from functools import partial

from unskew.errors import ConfigError, InputError
from unskew.storage.compression import UNSEEN, codec_in, codec_of
from unskew.storage.concurrency import concurrent_map
from unskew.storage.file_entry import FileEntry
from unskew.storage.file_systems import FileSystem, FoundFile
from unskew.storage.input_files import InputFile, is_glob, open_input
from unskew.storage.locations import Store
from unskew.storage.stores import Client, has_doubled_slash

# An object this small, and this small a share of the input, need not be cut. So its first bytes
# can wait until a task reads it.
_LARGEST_UNSEEN = 8 << 20
_UNSEEN_SHARES = 64


class ObjectFileSystem(FileSystem):
    is_remote = has_exact_names = True

    def __init__(self, store: Store) -> None:
        self.root, self._store, self._client = store.root, store, Client(store, InputError)
        self._sizes: dict[str, int] = {}
        self._folders: set[str] = set()
        self._children: dict[str, list[FileEntry]] = {}
        self._walked: set[str] = set()  # the folders of which all descendants are known
        self._first_seen: dict[str, set[str]] = {}  # the names in each folder's first listing
        self._has_missed_a_part = False

    def resolve(self, pattern: str) -> str:
        return pattern

    def spellings(self, pattern: str) -> list[str]:
        """A doubled slash is mostly a slip in joining two paths, but a key may hold one."""
        if not has_doubled_slash(self._store, pattern):
            return [pattern]
        steps = pattern[len(self.root) + 1 :].split("/")
        plain = "/".join([self.root, *filter(None, steps)])
        return [pattern, plain] if self._may_be_exact(pattern) else [plain]

    def _may_be_exact(self, pattern: str) -> bool:
        """It asks pyarrow where it can, so that a slip needs no other library."""
        if is_glob(folder := self._before_doubled_slash(pattern)):
            return True
        try:
            return bool(self.children_named(folder, ""))
        except InputError as error:  # the right to list may end below that folder
            if error.is_outage:
                raise
        try:
            return self.entry(pattern) is not None
        except (InputError, ConfigError) as error:  # without that right, S3 refuses a missing key
            if error.is_outage:
                raise
        return False

    def _before_doubled_slash(self, name: str) -> str:
        return self.root + (name[len(self.root) :] + "/").partition("//")[0]

    def entry(self, name: str) -> FileEntry | None:
        if has_doubled_slash(self._store, name) and is_glob(self._before_doubled_slash(name)):
            return None
        entry = self._client.entry(name)
        is_marker = entry is not None and self._client.is_marked_folder(entry)
        return FileEntry(name, is_folder=True) if is_marker else entry

    def prefetch(self, folders: Sequence[str], is_recursive: bool) -> None:
        known = self._walked if is_recursive else self._children
        unknown = [folder for folder in folders if folder not in known]
        list(
            concurrent_map(
                partial(self._list, is_recursive=is_recursive), unknown, len(unknown) > 1
            )
        )

    def children(self, folder: str) -> list[FileEntry]:
        self.prefetch([folder], is_recursive=False)
        return self._children[folder]

    def children_named(self, folder: str, base_name: str) -> list[FileEntry]:
        return [entry for entry in self.children(folder) if entry.base_name == base_name]

    def is_folder(self, name: str) -> bool:
        """It costs a request only above the folders that were listed."""
        if name.rpartition("/")[0] in self._children:
            return name in self._folders
        # The right to list may end at the folder that was named.
        return bool(self.visible_children(name))

    def real_path(self, name: str) -> str:
        return name

    def read(self, name: str) -> bytes | None:
        return b"" if self._sizes.get(name) == 0 else self._client.read(name)

    def size_of(self, name: str, folder: str) -> int | None:
        if name not in self._sizes:
            self.prefetch([folder], is_recursive=True)
        # A part is in place before a manifest lists it, so the manifest is newer than the listing.
        self._has_missed_a_part |= name not in self._sizes or self._was_missed(name)
        return self._sizes.get(name)

    def has_changed(self) -> bool:
        return self._has_missed_a_part

    def _was_missed(self, name: str) -> bool:
        while folder := name.rpartition("/")[0]:
            if name not in self._first_seen.get(folder, (name,)):
                return True
            name = folder
        return False

    def input_files(
        self, found: Sequence[Sequence[FoundFile]], reads_lines: bool
    ) -> list[InputFile]:
        files = [self._describe(file) for matches in found for file in matches]
        if not reads_lines:
            return files
        largest = min(_LARGEST_UNSEEN, sum(file.size for file in files) // _UNSEEN_SHARES)
        seen = concurrent_map(_with_codec, [file for file in files if file.size > largest])
        return [next(seen) if file.size > largest else file for file in files]

    def _describe(self, found: FoundFile) -> InputFile:
        name, _, size, modified_ns = found.entry
        codec = UNSEEN if size else codec_of(name, b"")
        return InputFile(name, name, size, modified_ns, codec, found.depth, self._store)

    def _list(self, folder: str, is_recursive: bool) -> None:
        entries = self._client.entries(folder, recursive=is_recursive)
        tree = _children_by_folder(folder, entries)
        self._sizes.update({entry.name: entry.size for entry in entries if not entry.is_folder})
        for name in tree if is_recursive else [folder]:
            self._first_seen.setdefault(name, {entry.name for entry in tree[name]})
        self._folders.update(tree.keys() - {folder})
        self._children.update(tree if is_recursive else {folder: tree[folder]})
        if is_recursive or len(tree) == 1:
            self._walked.update(tree)


def _children_by_folder(top: str, entries: Sequence[FileEntry]) -> dict[str, list[FileEntry]]:
    """Also of the folders that have no marker, and show only in the names of their objects."""
    tree: dict[str, list[FileEntry]] = {top: []}

    def children_of(folder: str) -> list[FileEntry]:
        if folder not in tree:
            children_of(folder.rpartition("/")[0]).append(FileEntry(folder, is_folder=True))
            tree[folder] = []
        return tree[folder]

    for entry in entries:
        if entry.is_folder:
            children_of(entry.name)
        else:
            children_of(entry.name.rpartition("/")[0]).append(entry)
    return tree


def _with_codec(file: InputFile) -> InputFile:
    with open_input(file) as opened:
        return file._replace(codec=codec_in(opened, file.name))
