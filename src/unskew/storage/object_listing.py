"""Finds a job's input in a store, with a request for each page of names rather than each object."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain, takewhile
from posixpath import basename, dirname

from unskew.errors import InputError
from unskew.storage.compression import UNSEEN, codec_in, codec_of
from unskew.storage.concurrency import overlapped
from unskew.storage.input_files import (
    NOT_INPUT,
    InputFile,
    NoInput,
    is_glob,
    no_input,
    open_input,
    require_few_files,
)
from unskew.storage.locations import Store
from unskew.storage.manifests import SUCCESS, Manifests
from unskew.storage.stores import Client, StoreEntry
from unskew.storage.table_formats import TableFormats

# An object this small, and this small a share of the input, need not be cut. So its first bytes
# can wait until a task reads it.
_LARGEST_UNSEEN = 8 << 20
_UNSEEN_SHARES = 64


def list_objects(
    store: Store, patterns: Sequence[str], reads_lines: bool = True
) -> list[InputFile]:
    listing = _Listing(store)
    files = list(chain.from_iterable(overlapped(listing.files, patterns, len(patterns) > 1)))
    require_few_files(len(files))
    if not reads_lines:
        return files
    largest = min(_LARGEST_UNSEEN, sum(file.size for file in files) // _UNSEEN_SHARES)
    seen = overlapped(_with_codec, [file for file in files if file.size > largest])
    return [next(seen) if file.size > largest else file for file in files]


def _with_codec(file: InputFile) -> InputFile:
    with open_input(file) as opened:
        return file._replace(codec=codec_in(opened, file.name))


class _Listing:
    def __init__(self, store: Store) -> None:
        self._store, self._client = store, Client(store, InputError)
        self._sizes: dict[str, int] = {}
        self._walked: set[str] = set()
        self._manifests = Manifests(self._client.read, self._size_of)
        # Those that listings have shown, and those of which all the children are known.
        self._folders: set[str] = set()
        self._listed: set[str] = set()
        self._table_formats = TableFormats(self._is_folder, self._names_in)

    def files(self, pattern: str) -> list[InputFile]:
        root, base = self._store.root, pattern
        if (named := self._client.entry(pattern)) is not None:
            if not (named.is_folder or self._client.is_marked_folder(named)):
                self._manifests.require_listed(pattern)
                return [self._file(named, 0)]
            matches = [named._replace(is_folder=True)]
        elif is_glob(pattern[len(root) :]):
            steps = pattern[len(root) + 1 :].split("/")
            fixed = list(takewhile(lambda step: not is_glob(step), steps))
            base = "/".join([root, *fixed])
            matches = self._glob(base, steps[len(fixed) :])
        else:
            raise NoInput(f"the input {pattern!r} does not exist")
        walks = overlapped(self._walk, [own.name for own in matches if own.is_folder])
        found = {e.name: e for own in matches for e in (next(walks) if own.is_folder else [own])}
        marks = [name for name in found if basename(name) == SUCCESS]
        names = sorted(found.keys() - marks, key=lambda name: name.split("/"))
        names = self._manifests.honoured(names, [own for own in marks if found[own].size], base)
        if not names:
            raise no_input(pattern, is_folder=named is not None)
        self._table_formats.refuse(names, top=root)
        return [self._file(found[name], name.count("/", len(base) + 1)) for name in names]

    def _file(self, entry: StoreEntry, depth: int) -> InputFile:
        codec = UNSEEN if entry.size else codec_of(entry.name, b"")
        name, _, size, modified_ns = entry
        return InputFile(name, name, size, modified_ns, codec, depth, self._store)

    def _glob(self, base: str, steps: Sequence[str]) -> list[StoreEntry]:
        """Level by level, so that `logs/2024-*/` does not list the other years' objects."""
        matches = [StoreEntry(base, True, 0, 0)]
        for place, step in enumerate(steps):
            folders, is_deep = [own.name for own in matches if own.is_folder], step == "**"
            listings = overlapped(self._all_in if is_deep else self._children, folders)
            wanted = steps[place:] if is_deep else [step]
            matches = [
                entry
                for folder, entries in zip(folders, listings, strict=True)
                for entry in entries
                if _is_match(entry.name[len(folder) + 1 :].split("/"), wanted, is_deep)
                and not (is_deep and entry.is_folder)
            ]
            if is_deep:
                break
        return matches

    def _walk(self, folder: str) -> list[StoreEntry]:
        return [
            entry
            for entry in self._all_in(folder)
            if not entry.is_folder and _is_input(entry.name[len(folder) + 1 :].split("/"))
        ]

    def _children(self, folder: str) -> list[StoreEntry]:
        entries = self._noted(self._client.entries(folder, recursive=False))
        self._listed.add(folder)
        return entries

    def _all_in(self, folder: str) -> list[StoreEntry]:
        entries = self._noted(self._client.entries(folder))
        self._walked.add(folder)
        return entries

    def _noted(self, entries: list[StoreEntry]) -> list[StoreEntry]:
        self._sizes.update((own.name, own.size) for own in entries if not own.is_folder)
        for entry in entries:
            folder = entry.name if entry.is_folder else dirname(entry.name)
            while folder not in self._folders and len(folder) > len(self._store.root):
                self._folders.add(folder)
                folder = dirname(folder)
        return entries

    def _is_folder(self, name: str) -> bool:
        """It costs a request only above the folders that were listed."""
        above = (name[:at] for at, letter in enumerate(name) if letter == "/")
        if dirname(name) in self._listed or not self._walked.isdisjoint(above):
            return name in self._folders
        return bool(self._names_in(name))

    def _names_in(self, folder: str) -> list[str]:
        try:
            return [entry.name for entry in self._client.entries(folder, recursive=False)]
        except InputError:  # the right to list may end at the folder that was named
            return []

    def _size_of(self, name: str, folder: str) -> int | None:
        if name not in self._sizes and folder not in self._walked:
            self._all_in(folder)
        return self._sizes.get(name)


def _is_input(steps: Sequence[str]) -> bool:
    """Or the mark of an output."""
    own = steps[:-1] if steps and steps[-1] == SUCCESS else steps
    return not any(step.startswith(NOT_INPUT) for step in own)


def _is_match(steps: Sequence[str], wanted: Sequence[str], or_inside: bool) -> bool:
    if not wanted:
        return not steps or (or_inside and _is_input(steps))
    if wanted[0] == "**":
        return any(_is_match(rest, wanted[1:], or_inside) for rest in _descents(steps))
    if not steps or (steps[0].startswith(NOT_INPUT) and not wanted[0].startswith(NOT_INPUT)):
        return False
    return fnmatchcase(steps[0], wanted[0]) and _is_match(steps[1:], wanted[1:], or_inside)


def _descents(steps: Sequence[str]) -> Iterator[Sequence[str]]:
    yield steps
    for place, step in enumerate(steps, 1):
        if step.startswith(NOT_INPUT):
            break
        yield steps[place:]
