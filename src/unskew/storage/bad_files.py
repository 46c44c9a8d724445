"""Lists and opens an input without the files that are damaged, for a job with `rejects`."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from unskew.errors import Error, InputError
from unskew.storage.compression import codec_in
from unskew.storage.concurrency import concurrent_map
from unskew.storage.folder_pruning import FolderFilter
from unskew.storage.input_files import InputFile, any_in_store, open_input
from unskew.storage.listing import list_files

# What is wrong with each file, by its name.
BadFiles = dict[str, str]
Opened = TypeVar("Opened")


def list_good_files(
    patterns: Sequence[str], bad: BadFiles, folder_filter: FolderFilter | None = None
) -> list[InputFile]:
    """Adds the others to `bad`. If there are only those, it raises."""
    try:
        return list_files(patterns, folder_filter=folder_filter)
    except InputError as error:
        if not error.blames_file:
            raise
        first = error

    def with_codec(file: InputFile) -> InputFile | None:
        try:
            with open_input(file) as opened:
                return file._replace(codec=codec_in(opened, file.name))
        except InputError as error:
            _blame(error, bad)
            return None

    files = list_files(patterns, reads_lines=False, folder_filter=folder_filter)
    if not (good := list(filter(None, concurrent_map(with_codec, files, any_in_store(files))))):
        raise first
    return good


def open_good_files(
    opener: Callable[[list[InputFile]], Opened], files: list[InputFile], bad: BadFiles
) -> Opened:
    """After a bad file, the later ones are tried alone, so that no file is tried once for each."""
    tried = files
    while True:
        try:
            opened = opener(tried)
        except Error as error:
            names = [file.name for file in tried]
            if not error.blames_file or error.path not in names:
                if tried is files:
                    raise
                tried = files  # a part of the input may lack a column that the whole has
                continue
            _blame(error, bad)
            if not (files := [file for file in files if file.name not in bad]):
                raise
            later = tried[names.index(error.path) :]
            tried = [file for file in later if file.name not in bad] or files
        else:
            if len(tried) == len(files):
                return opened
            tried = files


def _blame(error: Error, bad: BadFiles) -> None:
    if not error.blames_file or error.path is None:
        raise error
    bad[error.path] = str(error)
