"""What the lister asks of a file system. `local_files` and `object_files` give the answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from unskew.errors import InputError
from unskew.storage.file_entry import FileEntry
from unskew.storage.input_files import InputFile


class FoundFile(NamedTuple):
    entry: FileEntry
    depth: int  # as in `InputFile`


class FileSystem(ABC):
    """It may remember its answers, so each listing makes a new one."""

    # Whether requests mostly wait, so that several are worth making at once.
    is_remote: ClassVar[bool]
    # Whether `a//b` and `a/./b` are other names than `a/b`.
    has_exact_names: ClassVar[bool] = False
    # The start of every name, such as "s3://bucket". It is empty for the local disks.
    root: str

    @abstractmethod
    def resolve(self, pattern: str) -> str:
        """The name or glob to look for, given what the user wrote."""

    def spellings(self, pattern: str) -> list[str]:
        """What the pattern may mean, in the order in which to look for them."""
        return [pattern]

    @abstractmethod
    def entry(self, name: str) -> FileEntry | None: ...

    @abstractmethod
    def prefetch(self, folders: Sequence[str], is_recursive: bool) -> None:
        """Announces that the children of these folders, or all their descendants, are wanted."""

    @abstractmethod
    def children(self, folder: str) -> Sequence[FileEntry]:
        """In any order, and with the hidden ones."""

    @abstractmethod
    def children_named(self, folder: str, base_name: str) -> Sequence[FileEntry]:
        """A store may hold both an object and a folder of one name."""

    @abstractmethod
    def is_folder(self, name: str) -> bool: ...

    @abstractmethod
    def real_path(self, name: str) -> str:
        """With its links followed."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """The whole of a small file, or None if there is no such file."""

    @abstractmethod
    def size_of(self, name: str, folder: str) -> int | None:
        """None if there is no such file. Other files under `folder` will be asked about too."""

    @abstractmethod
    def input_files(
        self, found: Sequence[Sequence[FoundFile]], reads_lines: bool
    ) -> list[InputFile]:
        """Describes the files of each pattern in turn."""

    @abstractmethod
    def has_changed(self) -> bool:
        """Whether an output was published while it was listed, so that answers may not agree."""

    def visible_children(self, folder: str) -> Sequence[FileEntry]:
        """A folder that cannot be listed has none."""
        try:
            return self.children(folder)
        except InputError:
            return []
