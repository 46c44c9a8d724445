"""The operators whose records go to spools in scratch, from which later stages read them."""

from unskew.frozen import frozen
from unskew.operators.base import (
    NO_COLUMNS,
    PassThrough,
    PushedLimit,
    RequiredColumns,
    WrittenColumns,
)


class Spooling(PassThrough):
    """A table's batches may differ in schema on their way in. They come out with one."""

    ends_stage = True
    needs_one_schema = False


@frozen(eq=False)
class Materialize(Spooling):
    """The plan adds it after a node with several consumers."""

    name = "materialize"

    def remark(self) -> str:
        return "Several steps read these records, so they are made once and kept in scratch."


class NumberRecords(Materialize):
    def remark(self) -> str:
        return "The next step needs each record's number, so they wait in scratch to be counted."


@frozen(eq=False)
class SettleSchema(Spooling):
    """The plan adds it after a node whose data decides its schema."""

    name = "materialize"
    # Its part of the memory that the job has for such rows.
    memory_share: float

    def remark(self) -> str:
        return "The rows wait, in scratch if many, for their types. A `schema` avoids that."


@frozen(eq=False)
class Persist(Spooling):
    """`cache`. It has no input in the plan of a job whose engine is known to hold its records."""

    name = "cache"
    token: str

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        """It keeps every column, since later jobs may want those that this one does not."""
        return None


@frozen(eq=False)
class Limit(Spooling):
    name = "limit"
    rows: int

    def describe(self) -> str:
        return f"{self.name}({self.rows})"

    def input_limit(self, limit: PushedLimit | None) -> PushedLimit | None:
        return PushedLimit(self.rows)

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        return NO_COLUMNS
