"""Lists a reader's files and opens them, in the caller's process, as a job begins."""

from dataclasses import replace
from typing import TypeVar, cast

from unskew.api.lazy_imports import delta_log, pushdown
from unskew.operators.reads import ReadDelta, ReadFiles, ReadTable
from unskew.plan.nodes import Plan, in_order
from unskew.storage.bad_files import BadFiles, list_good_files, open_good_files
from unskew.storage.folder_pruning import FolderFilter
from unskew.storage.input_files import InputFile
from unskew.storage.listing import list_files

_Read = TypeVar("_Read", bound=ReadFiles)


def with_filters_pushed(plan: Plan) -> Plan:
    """If any read has filters, the plan's tables are opened, without what those would drop."""
    reads = (node.operator for node in in_order(plan) if isinstance(node.operator, ReadTable))
    return pushdown.with_tables_opened(plan) if any(read.filters for read in reads) else plan


def opened_read(read: _Read) -> _Read:
    if isinstance(read, ReadTable) and read.table is not None:
        return read
    if isinstance(read, ReadDelta):
        return cast(_Read, delta_log.opened(read, delta_log.snapshot_of(read).only(read.columns)))
    bad: BadFiles = {}
    return with_files(read, listed_files(read, bad), bad)


def listed_files(
    read: ReadFiles, bad: BadFiles, folder_filter: FolderFilter | None = None
) -> list[InputFile]:
    if read.step:
        return list_good_files(read.patterns, bad, folder_filter)
    return list_files(read.patterns, folder_filter=folder_filter)


def with_files(read: _Read, files: list[InputFile], bad: BadFiles) -> _Read:
    if not read.step:
        return read.opened(files)
    opened = open_good_files(read.opened, files, bad)
    return replace(opened, bad_files=dict(sorted(bad.items())))
