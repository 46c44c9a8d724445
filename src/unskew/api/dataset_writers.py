"""The methods of a data set that write it to a folder."""

import os
from typing import Any, Literal, Unpack

from unskew.api import writers
from unskew.api.actions import Action, start
from unskew.api.dataset_actions import Columns, DatasetActions
from unskew.api.doors import csv_outputs, parquet_outputs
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

        With `parts`, there are exactly so many, and their record counts differ by at most one.

        The folder appears whole or not at all. With `wait=False` this returns at once. The
        `options` are those of every job, such as `overwrite`, `resume`, `rejects` and `timeout`.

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

        `escape_formulas` keeps text from running as a formula in a spreadsheet. The other arguments
        are as in `write_parquet`.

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

        Dict records are written as they are, unless there is a `schema`.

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
        in `write_text`.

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
