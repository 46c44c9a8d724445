"""Keeps the batches of a table, whose schemas may differ, in scratch or in memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import pyarrow as pa

from unskew.formats.arrow.schemas import conformed, settled_schema
from unskew.operators.tables.arrays import empty_table
from unskew.shuffle.spools import Spool, SpoolWriter
from unskew.shuffle.tables.spools import LARGEST_BLOCK, evened, spooled_tables, table_block

# Schemas, each with whether a batch that has it holds any rows.
Schemas = tuple[tuple[pa.Schema, bool], ...]


def spool_tables(path: str, tables: Iterable[pa.Table], memory: int) -> tuple[Spool, Schemas]:
    writer, schemas = SpoolWriter(path), list[tuple[pa.Schema, bool]]()

    def is_known(schema: pa.Schema) -> bool:
        return any(
            has_rows and schema.equals(seen, check_metadata=True) for seen, has_rows in schemas
        )

    def noted() -> Iterator[pa.Table]:
        for table in tables:
            if len(table) and not is_known(table.schema):
                # Unified as they come, so that a conflict fails the job now, not at its end.
                schemas[:] = [(settled_schema([*schemas, (table.schema, True)]), True)]
            elif not schemas:
                schemas.append((table.schema, False))
            yield table

    for table in evened(noted(), min(LARGEST_BLOCK, memory), memory):
        writer.write(table_block(table), len(table))
    return writer.finish(), tuple(schemas)


class HeldBatches:
    """One group's batches, which spill if they are over `memory`."""

    def __init__(
        self, tables: Iterator[pa.Table], memory: int, new_path: Callable[[], str]
    ) -> None:
        self._tables: list[pa.Table] = []
        self._spool, size = None, 0
        for table in tables:
            self._tables.append(table)
            if (size := size + table.nbytes) > memory:
                everything = chain(self._tables, tables)
                self._spool, schemas = spool_tables(new_path(), everything, memory)
                self._tables = []
                break
        else:
            schemas = tuple((table.schema, len(table) > 0) for table in self._tables)
        self.schema = settled_schema(schemas)

    def batches(self) -> Iterator[pa.Table]:
        """Yields them with one schema. An empty batch comes only if there are no rows at all."""
        tables = self._tables if self._spool is None else spooled_tables(self._spool)
        is_empty = True
        for table in filter(len, tables):
            is_empty = False
            yield conformed(table, self.schema)
        if is_empty and self.schema is not None:
            yield empty_table(self.schema)
