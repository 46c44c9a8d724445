"""Works out a job's schemas before it runs, as far as no function decides them.

A column that is missing or of the wrong type is then refused before any work.
"""

from collections.abc import Sequence

import pyarrow as pa

from unskew.formats.arrow.schemas import find_column, unified
from unskew.operators.tables.arrays import empty_table
from unskew.operators.tables.declared import with_orders
from unskew.operators.tables.rows import Conform
from unskew.operators.tables.steps import TableOperator, is_open
from unskew.plan.logical import FileTasks
from unskew.plan.program import Destination, Files, Program, Shipped, Step, Strand, TableFiles


def foreseen_schema(program: Program) -> pa.Schema | None:
    known: dict[int, pa.Schema | None] = {}

    def of_strands(strands: Sequence[Strand]) -> pa.Schema | None:
        schemas = list(map(of_strand, strands))
        return None if not schemas or any(own is None for own in schemas) else unified(schemas)

    def of_strand(strand: Strand) -> pa.Schema | None:
        if strand.origin not in known:
            known[strand.origin] = of_origin(strand.origin)
        schema = known[strand.origin]
        for row in strand.rows:
            schema = _after(row, [schema])
        return schema

    def of_origin(place: int) -> pa.Schema | None:
        match program.origins[place]:
            case Files() | FileTasks():
                return None
            case TableFiles(files):
                return None if is_open(files.schema) else files.schema
            case Shipped(schema):
                return schema
            case Step(sides, spec):
                schemas = list(map(of_strands, sides))
                is_record_sort = spec.is_sort and not spec.gives_tables
                return schemas[0] if is_record_sort else _after(spec, schemas)
            case other:
                return of_strands(other.strands)

    schema, destination = of_strands(program.strands), program.destination
    if destination.schema is not None:
        with_orders(destination.schema)
        if schema is not None:
            Conform(destination.schema, destination.user).renamed(empty_table(schema))
        schema = destination.schema
    if schema is not None and destination.form is not None:
        partition_columns(destination, schema)
    return schema


def _after(step: object, schemas: Sequence[pa.Schema | None]) -> pa.Schema | None:
    if not isinstance(step, TableOperator) or any(schema is None for schema in schemas):
        return None
    return step.bound(*schemas).output


def partition_columns(destination: Destination, schema: pa.Schema) -> tuple[str, ...]:
    """As the table spells them. Refuses a table that the destination's format cannot hold."""
    assert destination.form is not None
    found = (find_column(name, schema.names, "partition_by") for name in destination.partition_by)
    names = tuple(dict.fromkeys(found))
    destination.form.check(schema, names)
    return names
