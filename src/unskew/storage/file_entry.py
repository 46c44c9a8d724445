"""What a listing tells of one name, on a disk or on an object store."""

from typing import NamedTuple


class FileEntry(NamedTuple):
    name: str
    is_folder: bool
    # A store's listing gives these. A disk is asked only about the files that are input.
    size: int = 0
    modified_ns: int = 0

    @property
    def base_name(self) -> str:
        return self.name.rpartition("/")[2]
