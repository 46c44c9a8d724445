"""Refuses, before a job runs, the columns that an output could not hold."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from unskew.errors import ConfigError
from unskew.formats.arrow.column_names import repeated_name
from unskew.formats.arrow.partition_folders import can_name_folder


def check_partitions(schema: pa.Schema, partition_by: Sequence[str]) -> None:
    if (repeated := repeated_name(partition_by)) is not None:
        raise ConfigError(f"partition_by names {repeated!r} twice")
    if "" in partition_by:
        raise ConfigError("partition_by names the column '', and a folder needs a name; rename it")
    named = pa.schema([schema.field(name) for name in partition_by])
    remedy = "partition by text, numbers, booleans, dates or timestamps"
    check_types(named, can_name_folder, "a folder's name", remedy)


def check_types(
    schema: pa.Schema, fits: Callable[[pa.DataType], bool], holder: str, remedy: str
) -> None:
    for field in schema:
        if not fits(field.type):
            raise ConfigError(
                f"the column {field.name!r} is {field.type}, which {holder} cannot hold; {remedy}"
            )
