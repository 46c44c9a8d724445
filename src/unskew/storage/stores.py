"""The requests that we make of a pyarrow file system.

pyarrow pages through listings, and repeats a request that S3 may yet grant.
"""

import concurrent.futures.thread  # noqa: F401 - it cannot be loaded once Python is exiting
import posixpath
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
from pyarrow import fs

from unskew.errors import ConfigError, Error, StorageError, storage_errors
from unskew.storage.file_entry import FileEntry
from unskew.storage.lazy_imports import doubled_slashes
from unskew.storage.locations import Store, cloud_environment
from unskew.storage.outages import is_outage, retried_while_busy

_CHUNK_SIZE = 8 << 20
_MOST_UNSENT = 32 << 20
_LARGEST_COPY = 5 * 10**9  # that S3 makes in one request
SILENCE_S = 30  # the default of 3 s is too little for a busy store
_COPY_SILENCE_S = 900  # a store says little or nothing until a copy is done
RETRIES = 8  # with pauses that double, and add up to 6 s
_MOST_READS = 8
_FLAT = ("s3", "gcs")  # whose folders are only the starts of names
_connecting = threading.Lock()
# Each such stream may hold `_MOST_UNSENT` and more.
_relaying = threading.Semaphore(4)


class Client:
    """Every failure is raised as `failure`, and without the store's secrets."""

    def __init__(self, store: Store, failure: type[Error] = StorageError) -> None:
        self.store, self._failure = store, failure
        self._files, self._base = self._connected(SILENCE_S)

    @retried_while_busy
    def entry(self, name: str) -> FileEntry | None:
        with self.errors("read", name):
            info = self._reader_of(name).get_file_info(self._path(name))
        return None if info.type == fs.FileType.NotFound else _entry(name, info)

    @retried_while_busy
    def entries(self, folder: str, recursive: bool = True) -> list[FileEntry]:
        """In the order of their names. A folder that is not there has none."""
        path = self._path(folder)
        # On GCS, pyarrow lists only the folders that have a marker. The others show in deep names.
        omits_folders = self._files.type_name == "gcs"
        with self.errors("list", folder):
            selector = fs.FileSelector(path, True, recursive or omits_folders)
            infos = self._reader_of(folder).get_file_info(selector)
        if self._files.type_name == "s3":
            found = _s3_entries(folder, path, infos, recursive)
        else:
            names = ((info.path[len(path) :].strip("/"), info) for info in infos)
            found = [_entry(f"{folder}/{name}", info) for name, info in names if name]
        if omits_folders and not recursive:
            found = _top_level(folder, found)
        # Some tools mark a folder by an empty object of its very name, which is listed as a file.
        folders = {entry.name for entry in found if entry.is_folder}
        found = [
            entry for entry in found if entry.is_folder or entry.size or entry.name not in folders
        ]
        return sorted(found, key=lambda entry: entry.name.split("/"))

    def is_marked_folder(self, entry: FileEntry) -> bool:
        """Whether it is an empty object with others under its name, which pyarrow calls a file."""
        may_be = not (entry.is_folder or entry.size) and self._files.type_name in _FLAT
        return may_be and bool(self.entries(entry.name, recursive=False))

    def open(self, name: str) -> pa.NativeFile:
        return self._reader_of(name).open_input_file(self._path(name))

    @retried_while_busy
    def read(self, name: str) -> bytes | None:
        """pyarrow asks for the size first, and so misreads an object that is replaced meanwhile."""
        for _ in range(_MOST_READS):
            with self.errors("read", name):
                try:
                    with self.open(name) as file:
                        content = bytes(file.read())
                except FileNotFoundError:
                    return None
            if (entry := self.entry(name)) is not None and entry.size == len(content):
                return content
        raise self._failure(f"cannot read {name!r}: it keeps changing")

    @retried_while_busy
    def read_range(self, name: str, start: int, stop: int) -> bytes:
        with self.errors("read", name), self.open(name) as file:
            return bytes(file.read_at(stop - start, start))

    @retried_while_busy
    def write(self, name: str, chunks: Sequence[bytes]) -> None:
        self._stream(name, chunks)

    def _stream(self, name: str, chunks: Iterable[bytes]) -> None:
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

    @retried_while_busy
    def upload(self, path: str, name: str) -> None:
        def chunks() -> Iterator[bytes]:
            with storage_errors(path), open(path, "rb") as file:
                yield from iter(partial(file.read, _CHUNK_SIZE), b"")

        self._stream(name, chunks())

    @retried_while_busy
    def join(self, sources: list[FileEntry], name: str) -> None:
        """The store copies one object itself. The bytes of several pass through this process."""

        def chunks() -> Iterator[bytes]:
            for source in sources:
                with self.open(source.name) as file:
                    yield from iter(partial(file.read, _CHUNK_SIZE), b"")

        if len(sources) != 1 or sources[0].size > _LARGEST_COPY:
            with _relaying:
                return self._stream(name, chunks())
        with self.errors("write", name):
            self._make_folder_for(name)
            files, _ = self._connected(_COPY_SILENCE_S)
            files.copy_file(self._path(sources[0].name), self._path(name))

    @retried_while_busy
    def remove(self, name: str, is_folder: bool = False) -> None:
        """On S3, pyarrow then puts an empty marker for the folder above."""
        with self.errors("remove", name):
            try:
                (self._files.delete_dir if is_folder else self._files.delete_file)(self._path(name))
            except FileNotFoundError:
                return
            except OSError:
                # On GCS a folder is gone with its last object, and pyarrow has no error for that.
                if not is_folder or self._files.type_name != "gcs" or self.entries(name):
                    raise

    def s3_settings(self) -> dict[str, Any] | None:
        """The region, the endpoint and any keys that were given. None for another kind of store."""
        return self._files.__reduce__()[1][0] if self._files.type_name == "s3" else None

    @contextmanager
    def errors(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (OSError, UnicodeError, pa.ArrowException) as error:
            cause = self.store.without_secrets(str(error))
            if "ACCESS_DENIED" in cause:  # all that S3 says of a wrong or an expired key, too
                cause += " (check the keys, and their rights to this path)"
            failure = self._failure(f"cannot {verb} {name!r}: {cause}")
            failure.is_outage = is_outage(error)
            if failure.is_outage and (settings := self.s3_settings()):
                failure.endpoint = endpoint_of(settings)
            raise failure from None

    def _connected(self, silence_s: int) -> tuple[Any, str]:
        with _connecting:
            return _connect(self.store, self.store.environment == cloud_environment(), silence_s)

    def _reader_of(self, name: str) -> Any:
        if not has_doubled_slash(self.store, name) or self._files.type_name != "s3":
            return self._files
        try:
            with _connecting:
                return _botocore_files(self.store)
        except ImportError:
            raise ConfigError(
                f"{name!r} has a doubled slash, which pyarrow cannot read; install unskew[stores]"
            ) from None

    def _path(self, name: str) -> str:
        if self._files.type_name == "s3":
            return self._base + name[len(self.store.root) :]
        key = name[len(self.store.root) + 1 :]
        return posixpath.join(self._base, key) if key else self._base

    def _make_folder_for(self, name: str) -> None:
        if self._files.type_name not in _FLAT:
            self._files.create_dir(posixpath.dirname(self._path(name)))


def region_of(settings: dict[str, Any]) -> str:
    return settings["region"] or "us-east-1"


def endpoint_of(settings: dict[str, Any]) -> str:
    region = region_of(settings)
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    endpoint = settings["endpoint_override"] or f"s3.{region}.{domain}"
    return endpoint if "://" in endpoint else f"{settings['scheme']}://{endpoint}"


def has_doubled_slash(store: Store, name: str) -> bool:
    return "//" in name[len(store.root) :] + "/"


def _s3_entries(folder: str, path: str, infos: Iterable[Any], recursive: bool) -> list[FileEntry]:
    found = []
    for info in infos:
        if below := info.path[len(path) :]:
            found.append(_entry(folder + below, info))
        elif not recursive:  # pyarrow drops both slashes of the prefix `folder//`
            found.append(FileEntry(f"{folder}/", is_folder=True))
    return found


def _top_level(folder: str, entries: list[FileEntry]) -> list[FileEntry]:
    files, folders = [], set()
    for entry in entries:
        name, slash, _ = entry.name[len(folder) + 1 :].partition("/")
        if slash or entry.is_folder:
            folders.add(FileEntry(f"{folder}/{name}", True, 0, 0))
        else:
            files.append(entry)
    return [*files, *folders]


def _entry(name: str, info: Any) -> FileEntry:
    # Whole seconds, since a listing may be more exact than the answer about one object.
    modified_ns = (info.mtime_ns or 0) // 10**9 * 10**9
    return FileEntry(name, info.type == fs.FileType.Directory, info.size or 0, modified_ns)


@lru_cache(maxsize=16)
def _botocore_files(store: Store) -> Any:
    files, _ = _connect(store, store.environment == cloud_environment(), SILENCE_S)
    return doubled_slashes.BotocoreFiles(files.__reduce__()[1][0], SILENCE_S, RETRIES)


@lru_cache(maxsize=16)
def _connect(store: Store, has_callers_environment: bool, silence_s: int) -> tuple[Any, str]:
    """A store includes its caller's environment, so no job gets another's credentials."""
    try:
        files, base = fs.FileSystem.from_uri(store.uri)
        if files.type_name == "s3":
            files = _with_retry_settings(files, store, has_callers_environment, silence_s)
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        cause = store.without_secrets(str(error))
        raise ConfigError(f"cannot use {store.root!r}: {cause}") from None
    return files, base


def _with_retry_settings(
    files: Any, store: Store, has_callers_environment: bool, silence_s: int
) -> Any:
    """With the settings that a URI cannot carry."""
    rebuild, (settings,) = files.__reduce__()
    options = {
        option.partition("=")[0] for option in store.uri.partition("?")[2].split("&") if option
    }
    if has_callers_environment and not options <= settings.keys():
        return files  # it has some that only a URI can carry
    settings["request_timeout"] = silence_s
    settings["retry_strategy"] = fs.AwsDefaultS3RetryStrategy(RETRIES)
    if "allow_delayed_open" in settings.keys() - options:
        # A small object then takes one request, which cannot be left half done.
        settings["allow_delayed_open"] = True
    callers = dict(store.environment)
    # `unskew serve` publishes for many callers.
    if not (has_callers_environment or settings["access_key"]) and "AWS_ACCESS_KEY_ID" in callers:
        settings["access_key"] = callers["AWS_ACCESS_KEY_ID"]
        settings["secret_key"] = callers.get("AWS_SECRET_ACCESS_KEY", "")
        settings["session_token"] = callers.get("AWS_SESSION_TOKEN")
    return rebuild(settings)
