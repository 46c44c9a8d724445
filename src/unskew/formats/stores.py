"""The requests that we make of a pyarrow file system. Local jobs never load this.

pyarrow pages through listings, and repeats a request that S3 may yet grant.
"""

import concurrent.futures.thread  # noqa: F401 - it cannot be loaded once Python is exiting
import posixpath
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import fs

from unskew.errors import ConfigError, Error, StorageError, storage_errors
from unskew.formats.locations import Store, cloud_environment

_CHUNK_SIZE = 8 << 20
_MOST_UNSENT = 32 << 20
_LARGEST_COPY = 5 * 10**9  # that S3 makes in one request
_FIRST_WITH_DELAYED_OPEN = 21
_connecting = threading.Lock()
# Each such stream may hold `_MOST_UNSENT` and more.
_relaying = threading.Semaphore(4)


class Entry(NamedTuple):
    name: str
    is_folder: bool
    size: int
    modified_ns: int


class Client:
    """Every failure is raised as `failure`, and without the store's secrets."""

    def __init__(self, store: Store, failure: type[Error] = StorageError) -> None:
        self.store, self._failure = store, failure
        with _connecting:
            self._files, self._base = _connect(store, store.environment == cloud_environment())

    def entry(self, name: str) -> Entry | None:
        with self.errors("read", name):
            info = self._files.get_file_info(self._path(name))
        return None if info.type == fs.FileType.NotFound else _entry(name, info)

    def entries(self, folder: str, recursive: bool = True) -> list[Entry]:
        """In the order of their names. A folder that is not there has none."""
        path = self._path(folder)
        with self.errors("list", folder):
            infos = self._files.get_file_info(fs.FileSelector(path, True, recursive))
        names = ((info.path[len(path) :].strip("/"), info) for info in infos)
        found = [_entry(f"{folder}/{name}", info) for name, info in names if name]
        return sorted(found, key=lambda entry: entry.name.split("/"))

    def open(self, name: str) -> pa.NativeFile:
        return self._files.open_input_file(self._path(name))

    def read(self, name: str) -> bytes | None:
        with self.errors("read", name):
            try:
                with self.open(name) as file:
                    return bytes(file.read())
            except FileNotFoundError:
                return None

    def write(self, name: str, chunks: Iterable[bytes]) -> None:
        """pyarrow cannot abort an upload, so if `chunks` fails, a short object is left."""
        with self.errors("write", name):
            self._make_folder_for(name)
            with self._files.open_output_stream(self._path(name), compression=None) as stream:
                unsent = 0
                for chunk in chunks:
                    if unsent >= _MOST_UNSENT:  # pyarrow queues its writes without a limit
                        stream.flush()
                        unsent = 0
                    stream.write(chunk)
                    unsent += len(chunk)

    def upload(self, path: str, name: str) -> None:
        def chunks() -> Iterator[bytes]:
            with storage_errors(path), open(path, "rb") as file:
                yield from iter(partial(file.read, _CHUNK_SIZE), b"")

        self.write(name, chunks())

    def join(self, sources: list[Entry], name: str) -> None:
        """The store copies one object itself. The bytes of several pass through this process."""

        def chunks() -> Iterator[bytes]:
            for source in sources:
                with self.open(source.name) as file:
                    yield from iter(partial(file.read, _CHUNK_SIZE), b"")

        if len(sources) != 1 or sources[0].size > _LARGEST_COPY:
            with _relaying:
                return self.write(name, chunks())
        with self.errors("write", name):
            self._make_folder_for(name)
            self._files.copy_file(self._path(sources[0].name), self._path(name))

    def remove(self, name: str, is_folder: bool = False) -> None:
        """On S3, pyarrow then puts an empty marker for the folder above."""
        with self.errors("remove", name):
            try:
                (self._files.delete_dir if is_folder else self._files.delete_file)(self._path(name))
            except FileNotFoundError:
                return

    @contextmanager
    def errors(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (OSError, UnicodeError, pa.ArrowException) as error:
            cause = self.store.without_secrets(str(error))
            raise self._failure(f"cannot {verb} {name!r}: {cause}") from None

    def _path(self, name: str) -> str:
        key = name[len(self.store.root) + 1 :]
        return posixpath.join(self._base, key) if key else self._base

    def _make_folder_for(self, name: str) -> None:
        if self._files.type_name not in ("s3", "gcs"):
            self._files.create_dir(posixpath.dirname(self._path(name)))


def _entry(name: str, info: Any) -> Entry:
    # Whole seconds, since a listing may be more exact than the answer about one object.
    modified_ns = (info.mtime_ns or 0) // 10**9 * 10**9
    return Entry(name, info.type == fs.FileType.Directory, info.size or 0, modified_ns)


@lru_cache(maxsize=16)
def _connect(store: Store, has_callers_environment: bool) -> tuple[Any, str]:
    """A store includes its caller's environment, so no job gets another's credentials."""
    uri, is_s3 = store.uri, store.root.startswith("s3://")
    can_delay = int(pa.__version__.partition(".")[0]) >= _FIRST_WITH_DELAYED_OPEN
    if is_s3 and can_delay and "allow_delayed_open=" not in uri:
        # A small object then takes one request, which cannot be left half done.
        uri += f"{'&' if '?' in uri else '?'}allow_delayed_open=true"
    try:
        files, base = fs.FileSystem.from_uri(uri)
        if is_s3 and not has_callers_environment:
            files = _with_keys(files, dict(store.environment))
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        cause = store.without_secrets(str(error).replace(uri, store.root))
        raise ConfigError(f"cannot use {store.root!r}: {cause}") from None
    return files, base


def _with_keys(files: Any, environment: dict[str, str]) -> Any:
    """`unskew serve` publishes for many callers. A URI cannot carry a session token."""
    rebuild, (settings,) = files.__reduce__()
    if settings["access_key"] or "AWS_ACCESS_KEY_ID" not in environment:
        return files
    keys = {
        "access_key": environment["AWS_ACCESS_KEY_ID"],
        "secret_key": environment.get("AWS_SECRET_ACCESS_KEY", ""),
        "session_token": environment.get("AWS_SESSION_TOKEN"),
    }
    return rebuild(settings | keys)
