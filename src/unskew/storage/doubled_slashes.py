"""Reads the keys of S3 that have a doubled slash, as in `a//b`. pyarrow and obstore refuse those.

It stands in for the few calls that we make of pyarrow's file system, and words its errors alike.
The folder between the two slashes has an empty name, so its path is `bucket/a/`.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import botocore
import botocore.config
from botocore import exceptions
from pyarrow import fs

from unskew.storage.s3_session import session_of
from unskew.storage.stores import endpoint_of, region_of

_LOST_CONNECTION = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)


class BotocoreFiles:
    def __init__(self, settings: dict[str, Any], silence_s: int, retries: int) -> None:
        with _as_os_errors():
            session = session_of(settings)
            config = botocore.config.Config(
                read_timeout=silence_s,
                retries={"mode": "legacy", "max_attempts": retries // 2},  # its pauses are longer
                s3={"addressing_style": "path"},
                signature_version=None if session.get_credentials() else botocore.UNSIGNED,
            )
            self._s3 = session.create_client(
                "s3",
                region_name=region_of(settings),
                endpoint_url=endpoint_of(settings),
                verify=settings.get("tls_ca_file_path") or None,
                config=config,
            )

    def get_file_info(self, asked: Any) -> Any:
        with _as_os_errors():
            if isinstance(asked, fs.FileSelector):
                return list(self._listing(asked.base_dir, asked.recursive))
            try:
                return self._object(asked)
            except FileNotFoundError:
                bucket, _, key = asked.partition("/")
                below = self._s3.list_objects_v2(Bucket=bucket, Prefix=f"{key}/", MaxKeys=1)
                kind = fs.FileType.Directory if below.get("Contents") else fs.FileType.NotFound
                return fs.FileInfo(asked, kind)

    def open_input_file(self, path: str) -> "_OpenObject":
        return _OpenObject(self._s3, path)

    def _object(self, path: str) -> Any:
        if path.endswith("/"):  # such a key is a folder's marker
            raise FileNotFoundError(path)
        bucket, _, key = path.partition("/")
        with _as_os_errors():
            head = self._s3.head_object(Bucket=bucket, Key=key)
        size, modified = head["ContentLength"], head["LastModified"]
        return fs.FileInfo(path, fs.FileType.File, size=size, mtime=modified)

    def _listing(self, folder: str, is_recursive: bool) -> Iterator[Any]:
        bucket, _, key = folder.partition("/")
        options = {"Bucket": bucket, "Prefix": f"{key}/"}
        options |= {} if is_recursive else {"Delimiter": "/"}
        for page in self._s3.get_paginator("list_objects_v2").paginate(**options):
            for below in page.get("CommonPrefixes", ()):
                yield fs.FileInfo(f"{bucket}/{below['Prefix'][:-1]}", fs.FileType.Directory)
            for found in page.get("Contents", ()):
                if not (path := f"{bucket}/{found['Key']}").endswith("/"):
                    size, modified = found["Size"], found["LastModified"]
                    yield fs.FileInfo(path, fs.FileType.File, size=size, mtime=modified)


class _OpenObject(AbstractContextManager["_OpenObject"]):
    def __init__(self, s3: Any, path: str) -> None:
        self._s3, (self._bucket, _, self._key) = s3, path.partition("/")

    def read(self) -> bytes:
        return self._get()

    def read_at(self, size: int, offset: int) -> bytes:
        return self._get(Range=f"bytes={offset}-{offset + size - 1}")

    def _get(self, **options: str) -> bytes:
        with _as_os_errors():
            answer = self._s3.get_object(Bucket=self._bucket, Key=self._key, **options)
            return bytes(answer["Body"].read())

    def __exit__(self, *details: object) -> None:
        pass


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        kind = FileNotFoundError if status == 404 else OSError
        raise kind(f"AWS Error UNKNOWN (HTTP status {status}): {error}") from None
    except exceptions.BotoCoreError as error:
        cause = "NETWORK_CONNECTION" if isinstance(error, _LOST_CONNECTION) else "UNKNOWN"
        raise OSError(f"AWS Error {cause}: {error}") from None
