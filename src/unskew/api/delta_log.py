"""Asks `deltalake` for a table's schema and files, which our own Parquet reader then opens."""

import json
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import compress
from posixpath import join
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from unskew.api.inputs import with_files
from unskew.errors import InputError
from unskew.formats.arrow.column_bounds import BoundsByColumn, ColumnBounds
from unskew.formats.arrow.schemas import is_bytes, plain_schema
from unskew.formats.arrow.text_casts import as_text
from unskew.formats.parquet.layout import chosen_columns
from unskew.operators.reads import ReadDelta
from unskew.storage.concurrency import concurrent_map
from unskew.storage.file_systems import FoundFile
from unskew.storage.input_files import InputFile, require_few_files
from unskew.storage.lazy_imports import stores
from unskew.storage.listing import file_system_of
from unskew.storage.locations import Store, locate

# The reader features that change nothing in how a file is read. The last three are harmless until
# the table uses them, which `_unsupported` looks at.
_FEATURES = {
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("columnMapping", "variantType", "variantType-preview"),
}


class Snapshot(NamedTuple):
    """One version of a table."""

    store: Store | None
    root: str
    schema: pa.Schema
    paths: list[str]  # below the root, in the order in which they were written
    partitions: dict[str, pa.Array]  # by column, with a value for each file

    def only(self, columns: Sequence[str] | None) -> "Snapshot":
        names = chosen_columns(self.schema.names, columns)
        partitions = {name: each for name, each in self.partitions.items() if name in names}
        return self._replace(schema=pa.schema(map(self.schema.field, names)), partitions=partitions)

    def file_extents(self, columns: Set[str]) -> list[BoundsByColumn]:
        known = {name: list(each) for name, each in self.partitions.items() if name in columns}
        return [
            {name: ColumnBounds((values[at],)) for name, values in known.items()}
            for at in range(len(self.paths))
        ]

    def with_files(self, are_kept: Sequence[bool]) -> "Snapshot":
        mask = pa.array(are_kept, pa.bool_())
        partitions = {name: values.filter(mask) for name, values in self.partitions.items()}
        return self._replace(paths=list(compress(self.paths, are_kept)), partitions=partitions)


def snapshot_of(read: ReadDelta) -> Snapshot:
    store, root = locate(read.patterns[0])
    files = file_system_of(store)
    root = files.resolve(root)
    if not files.is_folder(join(root, "_delta_log")):
        raise InputError(f"{root!r} is not a Delta table, as it has no folder `_delta_log`")
    if unquote(real := files.real_path(root)) != real:
        raise InputError(
            f"`deltalake` would look for the log of {real!r} in {unquote(real)!r}; move the table "
            "to a path without escapes such as %20"
        )
    with _errors(store, root, read.version):
        table = DeltaTable(root, read.version, _storage_options(store))
        schema = plain_schema(pa.schema(table.schema().to_arrow()))
        if (feature := next(_unsupported(table, schema), None)) is not None:
            raise _refusal(root, feature)
        actions = pa.table(table.get_add_actions())
    names = table.metadata().partition_columns
    # The rest are statistics.
    actions = actions.select(["path", "modification_time", *(["partition"] if names else [])])
    actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    paths = actions["path"].to_pylist()
    for path in paths:
        if urlsplit(path).scheme or path.startswith("/") or ".." in unquote(path).split("/"):
            raise _refusal(root, "files outside its folder, as in a shallow clone")
    partitions = {
        name: actions["partition"].combine_chunks().field(name).cast(schema.field(name).type)
        for name in names
    }
    return Snapshot(store, root, schema, list(map(unquote, paths)), partitions)


def opened(read: ReadDelta, snapshot: Snapshot, filtered: Set[str] = frozenset()) -> ReadDelta:
    """`snapshot` has only the read's columns. `filtered` is as for `lay_out`."""
    files = _described(snapshot)
    texts = {
        name: as_text(values, name).to_pylist() for name, values in snapshot.partitions.items()
    }
    constants = {
        file.name: {name: values[at] for name, values in texts.items()}
        for at, file in enumerate(files)
    }
    opener = partial(read.opener, schema=snapshot.schema, constants=constants, filtered=filtered)
    return replace(with_files(replace(read, opener=opener), files, {}), opener=read.opener)


def _unsupported(table: DeltaTable, schema: pa.Schema) -> Iterator[str]:
    for feature in sorted(set(table.protocol().reader_features or ()) - _FEATURES):
        yield f"the feature {feature}"
    # An older protocol has no list of features.
    if table.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
        yield "the feature columnMapping"
    if _has_variant(json.loads(table.schema().to_json())):
        yield "the feature variantType"
    for name in table.metadata().partition_columns:
        if is_bytes(schema.field(name).type):  # writers disagree on how to spell bytes
            yield f"the binary partition column {name!r}"


def _has_variant(kind: Any) -> bool:
    if not isinstance(kind, dict):
        return bool(kind == "variant")
    inner = [kind.get(key) for key in ("type", "elementType", "keyType", "valueType")]
    return any(map(_has_variant, [*inner, *kind.get("fields", ())]))


def _refusal(root: str, feature: str) -> InputError:
    return InputError(
        f"the Delta table {root!r} has {feature}, which read_delta does not support; read it "
        "with `deltalake.DeltaTable(...).scan()`, and pass the result to from_arrow"
    )


def _described(snapshot: Snapshot) -> list[InputFile]:
    """The log's times are not the files' own, by which a task knows that they have not changed."""
    require_few_files(len(snapshot.paths))
    files = file_system_of(snapshot.store)

    def found(path: str) -> list[FoundFile]:
        if (entry := files.entry(name := join(snapshot.root, path))) is None:
            raise InputError(
                f"{name!r} is missing, though the table's log names it; a vacuum removes the files "
                "of old versions"
            )
        return [FoundFile(entry, depth=0)]

    entries = list(concurrent_map(found, snapshot.paths, files.is_remote))
    return files.input_files(entries, reads_lines=False)


def _storage_options(store: Store | None) -> dict[str, str]:
    """So that the log is read from where the files are. Other stores go by the environment."""
    if store is None or (settings := stores.Client(store, InputError).s3_settings()) is None:
        return {}
    endpoint = settings["endpoint_override"]
    if endpoint and "://" not in endpoint:
        endpoint = f"{settings['scheme']}://{endpoint}"
    options = {
        "AWS_REGION": settings["region"],
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true" if endpoint.startswith("http:") else "",
        "AWS_ACCESS_KEY_ID": settings["access_key"],
        "AWS_SECRET_ACCESS_KEY": settings["secret_key"],
        "AWS_SESSION_TOKEN": settings["session_token"],
    }
    return {name: value for name, value in options.items() if value}


@contextmanager
def _errors(store: Store | None, root: str, version: int | None) -> Iterator[None]:
    try:
        yield
    except (DeltaError, OSError, ValueError) as error:
        cause = str(error) if store is None else store.without_secrets(str(error))
        which = "the Delta table" if version is None else f"version {version} of the Delta table"
        raise InputError(f"cannot read {which} {root!r}: {cause}") from None
