"""Takes a URI apart: the store, which may hold secrets, and a name that is safe to show."""

import os
import re
from typing import TYPE_CHECKING, NamedTuple

from unskew.errors import ConfigError
from unskew.lazy import LazyModule

if TYPE_CHECKING:
    from urllib import parse
else:
    # Every worker loads this module, and only a URI needs that one.
    parse = LazyModule("urllib.parse")

# Not compiled here, as a local job would wait for that.
_SCHEME = r"([A-Za-z][A-Za-z0-9+.-]+)://"
# A secret key is often pasted with its slashes unescaped.
_USER = r"([^/?]*|[^/?:]*:[^@]*)@"
_HOST_WITH_PORT = r"[^/?@]*:\d+(?:[/?]|$)"
# Any other question mark is a wildcard.
_QUERY = r"\?(?=\w+=)"
_HADOOPS_S3 = ("s3a", "s3n")
_USUAL_SCHEMES = ("s3", *_HADOOPS_S3, "gs", "gcs", "abfs", "abfss", "hdfs")
_PLAIN_OPTIONS = ("region", "scheme", "endpoint_override", "allow_", "tls_", "enable_tls")
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_CLOUDS = ("AWS_", "AZURE_", "GOOGLE_")


class Store(NamedTuple):
    """A bucket or the like, as the job's caller would reach it. Its objects' names start `root`."""

    root: str  # such as "s3://bucket"
    uri: str
    secrets: tuple[str, ...]
    environment: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        return f"<the store {self.root}>"

    def without_secrets(self, text: str) -> str:
        text = text.replace(self.uri, self.root)
        for secret in self.secrets:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
        return text


def cloud_environment() -> tuple[tuple[str, str], ...]:
    return tuple(
        sorted((name, os.environ[name]) for name in os.environ if name.startswith(_CLOUDS))
    )


def locate(given: str, keeps_slashes: bool = False) -> tuple[Store | None, str]:
    """The store and the name in it, or None and a local path.

    A doubled slash counts as one, unless it `keeps_slashes`, which a key of S3 may hold.
    """
    scheme, is_marked, _ = given.partition(":/")
    if not is_marked or not (match := re.match(_SCHEME, given)):
        if is_marked and scheme in _USUAL_SCHEMES:
            raise ConfigError(
                f"a path starts '{scheme}:/', with one slash; give a URI as a str, since pathlib "
                "drops the second"
            )
        return None, given
    scheme, rest, user = match[1].lower(), given[match.end() :], ""
    scheme = "s3" if scheme in _HADOOPS_S3 else scheme
    if scheme == "file":
        host, slash, path = rest.partition("/")
        if host not in ("", "localhost") or not slash:
            raise ConfigError("a file:// URI needs an absolute path, as in file:///data/clicks")
        return None, parse.unquote(slash + path, errors="surrogateescape")
    if (found := re.match(_USER, rest)) and (scheme == "s3" or not re.match(_HOST_WITH_PORT, rest)):
        user, rest = found[1], rest[found.end() :]
    address, query = [*re.split(_QUERY, rest, maxsplit=1), ""][:2]
    host, _, path = address.partition("/")
    if scheme == "s3" and not re.fullmatch(r"[\w.-]+", host):
        raise ConfigError(
            "an s3:// URI has no valid bucket; write s3://BUCKET/PATH, or "
            "s3://KEY:SECRET@BUCKET/PATH, and give a server as ?endpoint_override=HOST:PORT"
        )
    store = _store(scheme, user, host, query)
    # Not unescaped: a partition's folder may be named `city=New%20York`.
    if keeps_slashes and scheme == "s3":
        return store, f"{store.root}/{path}".removesuffix("/")
    return store, "/".join([store.root, *filter(None, path.split("/"))])


def _store(scheme: str, user: str, host: str, query: str) -> Store:
    login = [parse.quote(parse.unquote(credential), safe="") for credential in user.split(":", 1)]
    # Alone, it is Azure's container or Hadoop's user.
    is_public = len(login) == 1 and scheme.startswith(("abfs", "hdfs", "viewfs"))
    options = [option for option in query.split("&") if option]
    secrets = [] if is_public else list(login)
    secrets += [
        option.partition("=")[2] for option in options if not option.startswith(_PLAIN_OPTIONS)
    ]
    if scheme == "s3":
        options += _endpoint_options(options)
    before_host = ":".join(login) + "@" if user else ""
    root = f"{scheme}://{before_host if is_public else ''}{host}"
    uri = f"{scheme}://{before_host}{host}/{'?' if options else ''}{'&'.join(options)}"
    secrets += [os.environ.get(name, "") for name in _SECRET_VARIABLES]
    spellings = {
        spelling for secret in secrets if secret for spelling in (secret, parse.unquote(secret))
    }
    return Store(root, uri, tuple(sorted(spellings, reverse=True)), cloud_environment())


def _endpoint_options(options: list[str]) -> list[str]:
    """Those of the environment. A server that publishes the output may have another one."""
    given, get = {option.partition("=")[0] for option in options}, os.environ.get
    endpoint = get("AWS_ENDPOINT_URL_S3") or get("AWS_ENDPOINT_URL")
    if not endpoint and "endpoint_override" not in given:
        return []  # pyarrow asks AWS for the bucket's region
    found = {
        "endpoint_override": endpoint,
        "region": get("AWS_DEFAULT_REGION") or get("AWS_REGION"),
    }
    return [
        f"{k}={parse.quote(value, safe='')}"
        for k, value in found.items()
        if value and k not in given
    ]
