"""Describes a `pyarrow.dataset` in plain data, so that the workers can read its files."""

import os
import pickle
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyarrow import dataset as ds
from pyarrow import fs

from unskew.api.streams import PlainTables, checked_batches
from unskew.errors import InputError
from unskew.formats.datasets.inputs import DatasetInput
from unskew.formats.datasets.reader import FragmentRange, Scan, blamed
from unskew.operators.expression_parts import columns_in
from unskew.operators.read_dataset import ReadDataset
from unskew.storage.concurrency import concurrent_map
from unskew.storage.input_files import InputFile, input_errors, require_few_files
from unskew.storage.locations import Store
from unskew.storage.outages import retried_while_busy

# The file systems that a worker reaches as the caller does, with the schemes of their URIs.
_SCHEMES = {"local": "", "s3": "s3", "gcs": "gs", "abfs": "abfs", "hdfs": "hdfs"}


def serial_reader(dataset: ds.Dataset, columns: list[str] | None = None) -> pa.RecordBatchReader:
    """With threads, a scan would read ahead of the spool without any bound."""
    ahead = {"batch_readahead": 0, "fragment_readahead": 1}
    return dataset.scanner(columns=columns, use_threads=False, **ahead).to_reader()


def dataset_read(dataset: ds.Dataset) -> ReadDataset | None:
    """None if only the caller's own process can read it."""
    # A filtered dataset has no public way to its filter or its fragments.
    options = getattr(dataset, "_scan_options", None)
    if (
        not isinstance(dataset, ds.FileSystemDataset)
        or options is None
        or set(options) - {"filter"}
    ):
        return None
    fragments = list(dataset._get_fragments(row_filter := options.get("filter")))
    # `dataset.filesystem` crashes if the fragments are buffers.
    file_system, folder = fragments[0].filesystem if fragments else None, ""
    while isinstance(file_system, fs.SubTreeFileSystem):
        file_system, folder = file_system.base_fs, file_system.base_path + folder
    if file_system is None or file_system.type_name not in _SCHEMES or not _travels(dataset.format):
        return None
    try:
        pickles = list(map(pickle.dumps, [row_filter, dataset.format, file_system]))
    except pa.ArrowException:  # Arrow cannot serialize every expression
        return None
    require_few_files(len(fragments))
    filter_columns = () if row_filter is None else tuple(sorted(columns_in(row_filter)))
    scan = Scan(dataset.schema, filter_columns, *pickles)
    scheme = _SCHEMES[file_system.type_name]
    ranges = list(concurrent_map(partial(_whole_range, scheme, folder), fragments, bool(scheme)))
    schema = _plain_schema(dataset)
    paths = () if scheme else tuple(each.path for each in ranges)
    return ReadDataset(paths, DatasetInput(schema, scan, ranges), output_schema=schema)


def listed(read: ReadDataset) -> ReadDataset:
    """With the sizes and the times that its files have as a job begins."""
    file_system = pickle.loads(read.table.scan.pickled_file_system)

    @retried_while_busy
    def with_status(whole: FragmentRange) -> FragmentRange:
        with input_errors(whole.file.name):
            status = file_system.get_file_info(whole.path)
        if not status.is_file:
            raise InputError(f"the dataset's file {whole.file.name!r} does not exist")
        file = whole.file._replace(size=status.size, modified_ns=status.mtime_ns or 0)
        return whole._replace(file=file)

    ranges = list(concurrent_map(with_status, read.table.fragments, not read.patterns))
    table = replace(read.table, fragments=ranges)
    return replace(read, table=table, files=[each.file for each in ranges])


def _travels(form: ds.FileFormat) -> bool:
    """A pickle loses the keys of an encrypted Parquet file, and the encoding of a CSV."""
    if isinstance(form, ds.ParquetFileFormat):
        options = form.default_fragment_scan_options
        keys = "decryption_properties", "parquet_decryption_config"
        with suppress(NotImplementedError):  # in a build without encryption
            return all(getattr(options, name) is None for name in keys)
    return isinstance(form, ds.ParquetFileFormat | ds.OrcFileFormat | ds.IpcFileFormat)


def _whole_range(scheme: str, folder: str, fragment: ds.FileFragment) -> FragmentRange:
    name = path = folder + fragment.path
    if scheme:
        # Its tasks use the dataset's own file system, so this store only says where the file is.
        root, name = f"{scheme}://{path.partition('/')[0]}", f"{scheme}://{path}"
        file = InputFile(name, name, 0, 0, None, store=Store(root, root, (), ()))
    else:
        file = InputFile(name, path := os.path.realpath(path), 0, 0, None)
    partition = pickle.dumps(fragment.partition_expression)
    return FragmentRange(file, path, partition, _chosen_row_groups(fragment, file))


@retried_while_busy
def _chosen_row_groups(fragment: ds.FileFragment, file: InputFile) -> tuple[int, ...] | None:
    """None for all of them."""
    if not isinstance(fragment, ds.ParquetFileFragment):
        return None
    try:
        with blamed(file):
            chosen = tuple(group.id for group in fragment.row_groups)
            return None if chosen == tuple(range(fragment.metadata.num_row_groups)) else chosen
    except InputError as error:
        if not error.blames_file:  # a damaged one is left to the job, which may reject it
            raise
        return None


def _plain_schema(dataset: ds.Dataset) -> pa.Schema:
    """Categories are a part of it, and only the files have them, so those columns are read now."""
    plain = PlainTables(dataset.schema)
    if plain.categories:
        for batch in checked_batches(serial_reader(dataset, list(plain.categories))):
            plain.noted(batch)
    return plain.schema()
