"""The methods of a data set that write it to a folder."""

import os
from typing import Any, Literal, Unpack

from unskew.api import writers
from unskew.api.actions import Action, start
from unskew.api.dataset_actions import Columns, DatasetActions
from unskew.api.lazy_imports import csv_outputs, parquet_outputs
from unskew.api.one_pass import deferred
from unskew.api.options import Options
from unskew.api.paths import Path
from unskew.api.run import Run
from unskew.errors import ConfigError
from unskew.formats.text.compressed_chunks import checked_codec
from unskew.plan.nodes import PlanNode

Codec = Literal["gzip", "zstd"]
TableMode = Literal["append", "replace_partitions"]


class DatasetWriters(DatasetActions):
    def write_text(
        self,
        path: Path,
        *,
        mode: Literal["append"] | None = None,
        compression: Codec | None = None,
        parts: int | None = None,
        wait: bool = True,
        **options: Unpack[Options],
    ) -> Run:
        r"""Writes a folder of `part-*` files, a line for each record; a pair is `key<TAB>value`.

        Bytes are written as they are, and other values as `str` gives them, in UTF-8. Nothing is
        escaped, so a tuple is refused if it has a line break in a field, or a tab in any but the
        last. So is an array or a frame that `str` would shorten, round or wrap, and an object that
        prints only its address. A lone string is written as it is.

        With `parts`, there are exactly so many, even if the last are empty, and their record counts
        differ by at most one. Each has the same records on any engine. The records first wait in
        scratch, uncompressed, and one task then writes each part, so fewer parts than workers may
        leave some idle. Without `parts`, there is about one for each split of the input or each
        reduce task, which is one for each worker unless that would be over 256 MB.

        gzip works at level 6, and zstd, which is far quicker, at level 1. An append may have
        another `compression` than the old parts, and its `parts` counts only the new ones.

        The folder appears whole or not at all. With `wait=False` this returns at once. The
        `options` are those of every job, whose finer rules `Run` describes.

        >>> unskew.from_items([("a", 1)]).write_text("counts")
        <unskew.Run: finished>
        >>> unskew.read_text("counts").collect()
        ['a\t1']
        """
        return self._write(
            path, writers.text_end(self._node, compression, parts), mode, wait, options
        )

    def write_csv(
        self,
        path: Path,
        *,
        schema: Any = None,
        partition_by: Columns | None = None,
        mode: TableMode | None = None,
        compression: Codec | None = None,
        parts: int | None = None,
        delimiter: str = ",",
        escape_formulas: bool = False,
        wait: bool = True,
        **options: Unpack[Options],
    ) -> Run:
        """Writes a folder of CSV files, each with a header.

        Text is always quoted, and a null is nothing. A float has the shortest digits that read back
        exactly, or is `nan`, `inf` or `-inf`. A timestamp looks like `2024-01-02 03:04:05.000006`,
        or is in UTC with a `Z` if it has a zone. A duration is a count of its unit. Bytes, objects,
        lists, structs and maps are refused. Readers skip a line of delimiters alone, so a row of
        nulls has `""` in one column.

        `read_csv` infers the types anew, so the text "12" comes back as a number unless `types`
        says otherwise, and empty text and NaN come back as nulls.

        `escape_formulas` puts `'` before text and names that a spreadsheet would run, which start
        with a tab or a line's end, or after any spaces with `=`, `+`, `-` or `@`. Other readers see
        that mark as part of the value.

        The other arguments are as in `write_parquet`, but the parts keep their partition columns.
        An append needs the table's `delimiter`, and numbers wherever its first 100 rows have them.

        >>> run = unskew.from_items([{"item": "tea", "price": 3}]).write_csv("out", delimiter=";")
        >>> unskew.read_csv("out").collect()
        [{'item': 'tea', 'price': 3}]
        """
        form = csv_outputs.CsvOutput(delimiter, escape_formulas, checked_codec(compression))
        end = writers.table_end(self._node, "write_csv", form, schema, partition_by, parts)
        return self._write(path, end, mode, wait, options)

    def write_jsonl(
        self,
        path: Path,
        *,
        schema: Any = None,
        partition_by: Columns | None = None,
        mode: TableMode | None = None,
        compression: Codec | None = None,
        parts: int | None = None,
        wait: bool = True,
        **options: Unpack[Options],
    ) -> Run:
        """Writes a folder of JSON Lines files. The arguments are as in `write_parquet`.

        Dict records are written as they are, each with its own keys, and an append does not compare
        those with the old parts'. With a `schema` they become a table first, so every line has
        every column. A table's append needs the same kinds of JSON value as its first 100 rows.

        NaN and infinity are `null`. Bytes, and the pickles of objects, are in base 64. A decimal is
        a number with all its digits. A timestamp is ISO text, in UTC if it has a zone. Tuples and
        sets are arrays, and maps, named tuples and dataclasses are objects. A key that is not text
        becomes its `str`. A duration is a count of its unit, so give `schema` if units may vary.

        >>> run = unskew.from_items([{"a": 1}, {"b": [2]}]).write_jsonl("out", compression="zstd")
        >>> unskew.read_jsonl("out", typed=False).collect()
        [{'a': 1}, {'b': [2]}]
        """
        end = writers.jsonl_end(self._node, schema, partition_by, compression, parts)
        return self._write(path, end, mode, wait, options)

    def write_parquet(
        self,
        path: Path,
        *,
        schema: Any = None,
        partition_by: Columns | None = None,
        mode: TableMode | None = None,
        compression: str = "snappy",
        parts: int | None = None,
        wait: bool = True,
        **options: Unpack[Options],
    ) -> Run:
        """Writes a folder of Parquet files, which appears whole or not at all.

        `partition_by` makes folders named `column=value`. `mode` adds to an earlier output, or
        replaces only the folders that this job has rows for. `parts`, `wait` and `options` are as
        in `write_text`. `schema` is as in `map_groups`.

        Partition columns may be text, numbers, booleans, dates or timestamps, and the files leave
        them out. Values are URL-escaped, and a folder's name may have 255 bytes. Rows keep their
        order within a folder. Each file notes the table's schema, from which `read_parquet`
        restores those columns and pandas' types. A row group has up to 131,072 rows and 64 MB. An
        output with no rows has one part, which names the columns.

        With a `mode`, the job needs the table's format, `partition_by` and columns, in any order.
        To leave a column null, name them all in `schema`. A related type, such as int64 for int32,
        is converted to the table's, and a value that would change is an error. A wider float, a new
        field in a struct and other ordered categories are refused. A column in which the first job
        had only nulls takes nothing else later. A folder that unskew did not write is refused.

        A job may read the table that it writes, for instance to join a day's small parts. A reader
        fails if a replacement removes a part that it has yet to open. If a killed append had
        already been published, running it again adds its rows twice, unless both runs have
        `resume=True`. On a disk, a `mode` needs symbolic links, and takes time for each old part.

        >>> prices = unskew.read_csv("prices.csv")
        >>> run = prices.write_parquet("out", partition_by="item")
        >>> run = prices.write_parquet("out", partition_by="item", mode="append")
        >>> unskew.read_parquet("out").count()
        4
        """
        form = parquet_outputs.ParquetOutput(compression)
        end = writers.table_end(self._node, "write_parquet", form, schema, partition_by, parts)
        return self._write(path, end, mode, wait, options)

    def _write(
        self, path: Path, end: PlanNode, mode: str | None, wait: bool, options: Options
    ) -> Run:
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"the output is {path!r}; give the path of a folder")
        action = Action.of(end, self._loop_variables, os.fspath(path), options).with_mode(mode)
        if (run := deferred(action, wait)) is not None:
            return run
        return start(action).wait() if wait else start(action)
