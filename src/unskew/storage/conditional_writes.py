"""Replaces an object only if no one else has, which pyarrow cannot do. obstore does."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import botocore.exceptions
import obstore
from obstore import exceptions
from obstore.store import ObjectStore, S3Store, from_url

from unskew.errors import Error, StorageError
from unskew.storage.locations import Store
from unskew.storage.outages import retried_while_busy
from unskew.storage.s3_session import session_of
from unskew.storage.stores import RETRIES, SILENCE_S, Client, endpoint_of, region_of

_FAILURES = (exceptions.BaseError, botocore.exceptions.BotoCoreError, OSError, ValueError)
_REFUSALS = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError)


class Versioned(NamedTuple):
    content: bytes
    version: dict[str, str]


class Unanswered(StorageError):
    """The store may yet carry out the request."""


class ConditionalClient:
    def __init__(self, store: Store, failure: type[Error] = StorageError) -> None:
        self._store, self._failure = store, failure
        with self._errors("use", store.root):
            self._objects = _connect(store)

    @retried_while_busy
    def read(self, name: str) -> Versioned | None:
        with self._errors("read", name):
            try:
                answer = obstore.get(self._objects, self._key(name))
            except (FileNotFoundError, exceptions.NotFoundError):
                return None
            meta: Any = answer.meta
            version: Any = {name: meta[name] for name in ("e_tag", "version") if meta[name]}
            return Versioned(bytes(answer.bytes()), version)

    @retried_while_busy
    def replace(self, name: str, old: Versioned | None, content: bytes) -> bool:
        """False if the object is no longer `old`, which may be this call's own doing.

        That happens when an answer is lost, and the request is repeated.
        """
        with self._errors("write", name):
            try:
                mode: Any = "create" if old is None else old.version
                obstore.put(self._objects, self._key(name), content, mode=mode, use_multipart=False)
            except (exceptions.PreconditionError, exceptions.AlreadyExistsError):
                return False
        return True

    def _key(self, name: str) -> str:
        return name[len(self._store.root) + 1 :]

    @contextmanager
    def _errors(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            cause = self._store.without_secrets(str(error).partition("\n\nDebug source")[0])
            is_open = self._failure is StorageError and not isinstance(error, _REFUSALS)
            failure = Unanswered if is_open else self._failure
            raise failure(f"cannot {verb} {name!r}: {cause}") from None


@lru_cache(maxsize=16)
def _connect(store: Store) -> ObjectStore:
    if (settings := Client(store).s3_settings()) is None:
        return from_url(store.root)
    region, endpoint = region_of(settings), endpoint_of(settings)
    options: Any = {"allow_http": True, "timeout": timedelta(seconds=SILENCE_S)}
    if settings.get("tls_ca_file_path"):
        with open(settings["tls_ca_file_path"], "rb") as file:
            options["root_certificate"] = file.read()
    # Whatever is left out here, obstore takes from this process, which may be a server's.
    return S3Store(
        store.root.removeprefix("s3://"),
        region=region,
        endpoint=endpoint,
        aws_endpoint_url_s3=endpoint,
        virtual_hosted_style_request=False,
        conditional_put="etag",
        credential_provider=_keys(settings),
        client_options=options,
        retry_config={"max_retries": RETRIES, "backoff": {"max_backoff": timedelta(seconds=1)}},
    )


def _keys(settings: dict[str, Any]) -> Any:
    """Those that pyarrow uses. obstore's own search would pass over `~/.aws`."""
    if (credentials := session_of(settings).get_credentials()) is None:
        raise botocore.exceptions.NoCredentialsError

    def current() -> dict[str, Any]:
        keys = credentials.get_frozen_credentials()
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC),  # botocore knows when to renew them
        }

    return current
