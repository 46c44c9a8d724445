"""Opens the reads that `push_down_filters` has given filters, without what those would drop.

First the listing skips folders. Then files and row groups are dropped from what was opened. If the
files that are left cannot stand for the table, as when they lack a column, all are opened.
"""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from pyarrow import types

from unskew.api.inputs import listed_files, opened_read, with_files
from unskew.api.lazy_imports import delta_log
from unskew.errors import Error, InputError
from unskew.formats.arrow.column_names import caseless
from unskew.formats.arrow.partition_folders import FolderValues, folder_values, values_of
from unskew.formats.delimited.folder_columns import added_by_folders
from unskew.formats.delimited.inputs import DelimitedInput
from unskew.formats.parquet.inputs import ParquetInput
from unskew.operators.base import Operator, RequiredColumns
from unskew.operators.pushdown.conditions import Conditions
from unskew.operators.pushdown.folders import FolderChoice, FolderColumn, folder_extents
from unskew.operators.reads import ReadDelta, ReadTable, Skipped
from unskew.operators.tables.base import kept_names
from unskew.plan.nodes import Plan, PlanNode, in_order, rewritten
from unskew.plan.schema_inference import inferred_schemas
from unskew.storage.bad_files import BadFiles
from unskew.storage.input_files import InputFile
from unskew.storage.own_outputs import is_within_output, watch_outputs

_MOST_LISTINGS = 5


def with_tables_opened(plan: Plan) -> Plan:
    """The copies of a read are listed one by one, and must all see one version of the table."""
    uses = Counter(read.patterns for read in _reads(plan) if read.is_cheap_to_repeat)
    repeated = [pattern for patterns, count in uses.items() if count > 1 for pattern in patterns]
    for _ in range(_MOST_LISTINGS):
        has_changed = watch_outputs(repeated)
        opened = _with_schemas_that_fit(plan)
        if not has_changed():
            return opened
    raise InputError(f"other jobs keep changing {repeated[0]!r} while it is listed; try again")


def _reads(plan: Plan) -> set[ReadTable]:
    return {node.operator for node in in_order(plan) if isinstance(node.operator, ReadTable)}


def _with_schemas_that_fit(plan: Plan) -> Plan:
    opened = _opened(plan, skips_folders=True)
    if any(read.skipped and read.skipped.folders for read in _reads(opened)):
        try:
            inferred_schemas(opened)
        except Error:  # a later step may want a column, or a type, that only skipped files have
            return _opened(plan, skips_folders=False)
    return opened


def _opened(plan: Plan, skips_folders: bool) -> Plan:
    reads: dict[Operator, Operator] = {}
    # So that all the reads of a Delta table see one version.
    snapshots: dict[object, delta_log.Snapshot] = {}

    def with_table(_: PlanNode, node: PlanNode) -> PlanNode:
        if not isinstance(read := node.operator, ReadTable):
            return node
        if read in reads:
            pass
        elif isinstance(read, ReadDelta):
            if (key := (read.patterns, read.version)) not in snapshots:
                snapshots[key] = delta_log.snapshot_of(read)
            reads[read] = _pruned_delta(read, snapshots[key].only(read.columns))
        elif read.filters:  # so no other node has it
            reads[read] = _pruned(read, node.columns, skips_folders)
        else:
            reads[read] = opened_read(read)
        return replace(node, operator=reads[read])

    return rewritten(plan, with_table)


def _pruned(read: ReadTable, required: RequiredColumns, skips_folders: bool) -> ReadTable:
    conditions = Conditions(read.filters)
    read, opener = replace(read, filters=()), read.opener
    if read.is_columnar:
        read = replace(read, opener=partial(opener, filtered=caseless(conditions.names)))
    choice = FolderChoice(conditions)
    opened = _in_chosen_folders(read, required, conditions, choice) if skips_folders else None
    folders = 0 if opened is None else len(choice.skipped)
    opened = replace(opened or opened_read(read), opener=opener)
    if isinstance(opened.table, ParquetInput):
        return _without_row_groups(opened, conditions, Skipped(folders))
    return _without_files(opened, conditions, folders)


def _pruned_delta(read: ReadDelta, snapshot: "delta_log.Snapshot") -> ReadTable:
    if not read.filters:
        return delta_log.opened(read, snapshot)
    conditions = Conditions(read.filters)
    names = conditions.columns_among(snapshot.schema.names)
    flags = conditions.needed(snapshot.file_extents(set(names.values())), names)
    kept, filtered = snapshot.with_files(flags), caseless(conditions.names)
    opened = delta_log.opened(replace(read, filters=()), kept, filtered)
    return _without_row_groups(opened, conditions, Skipped(files=flags.count(False)))


def _in_chosen_folders(
    read: ReadTable, required: RequiredColumns, conditions: Conditions, choice: FolderChoice
) -> ReadTable | None:
    """None if the whole input must be opened."""
    for _ in range(_MOST_LISTINGS):
        bad: BadFiles = {}
        try:
            choice.forget_listed(files := listed_files(read, bad, choice))
            opened = with_files(read, files, bad)
        except Error:
            if not choice.skipped:
                raise
            return None
        if not choice.skipped:
            return opened
        if not _can_stand_for_all(opened, required, choice.skipped):
            return None
        assert opened.table is not None
        found = [_found_values(file) for file in opened.files]
        used = kept_names(opened.table.schema, required)
        columns = {k: c for k, c in _folder_columns(opened, found).items() if k in used}
        if not choice.revise(conditions.columns_among(opened.table.schema.names), columns, found):
            return opened
    return None


def _can_stand_for_all(read: ReadTable, required: RequiredColumns, skipped: Iterable[str]) -> bool:
    """Whether its files tell each column's type, and belong in the folders that they are in."""
    table = read.table
    assert table is not None
    used = kept_names(table.schema, required)
    if not used or any(types.is_null(table.schema.field(name).type) for name in used):
        return False
    if isinstance(table, DelimitedInput) and (table.is_blank or table.ambiguities.keys() & used):
        return False
    for steps in {_found_folders(file) for file in read.files}:
        if len(values_of(steps)) < sum(len(values_of([step])) for step in steps):
            return False  # an inner folder overrides an outer one for the same column
    # A file with two names goes by the one without links, which may be in a skipped folder.
    linked = [f.path for f in read.files if f.store is None and f.path != os.path.abspath(f.name)]
    homes = tuple(os.path.join(os.path.realpath(name), "") for name in skipped) if linked else ()
    return not any(path.startswith(homes) for path in linked)


def _found_folders(file: InputFile) -> tuple[str, ...]:
    return tuple(os.path.normpath(file.name).split("/")[-1 - file.depth : -1])


def _found_values(file: InputFile) -> FolderValues:
    return values_of(_found_folders(file))


def _folder_columns(read: ReadTable, found: Sequence[FolderValues]) -> dict[str, FolderColumn]:
    """A column that is in the files is read from there, and may differ from its folder."""
    table = read.table
    assert table is not None
    kinds = dict(zip(table.schema.names, table.schema.types, strict=True))
    if isinstance(table, ParquetInput):
        return {key: FolderColumn(kinds[key], flag) for key, flag in table.folder_columns.items()}
    if not isinstance(table, DelimitedInput):
        return {}
    added = added_by_folders(table.ranges)
    columns = {key: FolderColumn(kinds[key], is_inferred=True) for key in added}
    copies = [key for key in kinds if key not in added and all(key in each for each in found)]
    if copies and all(map(is_within_output, read.patterns)):
        columns |= {key: FolderColumn(kinds[key], is_inferred=True, is_copy=True) for key in copies}
    return columns


def _without_files(read: ReadTable, conditions: Conditions, folders: int) -> ReadTable:
    """Those in folders that were named, or that were listed only for the table's columns."""
    table = read.table
    assert table is not None
    names = conditions.columns_among(table.schema.names)
    columns = _folder_columns(read, [_found_values(file) for file in read.files])
    columns = {key: column for key, column in columns.items() if key in names.values()}
    values = folder_values(read.files, [()] * len(read.files))
    flags = conditions.needed(folder_extents(values, columns), names)
    kept = {file.name for file, flag in zip(read.files, flags, strict=True) if flag}
    dropped = {file.name for file in read.files} - kept
    skipped = Skipped(folders, files=len(flags) - sum(flags), files_read=sum(flags))
    return replace(read, table=table.without(dropped), skipped=skipped)


def _without_row_groups(read: ReadTable, conditions: Conditions, skipped: Skipped) -> ReadTable:
    """Its `files` stay, since `resume` must notice if one of them changes."""
    table = read.table
    assert isinstance(table, ParquetInput)
    names = conditions.columns_among(table.schema.names)
    kept = table.with_groups(conditions.needed(table.group_extents(set(names.values())), names))
    groups = sum(len(layout.skipped_groups) for layout in kept.layouts)
    skipped = skipped._replace(
        files=skipped.files + len(table.layouts) - len(kept.layouts),
        row_groups=groups,
        files_read=len(kept.layouts),
        row_groups_read=sum(len(layout.group_rows) for layout in kept.layouts) - groups,
    )
    return replace(read, table=kept, skipped=skipped)
