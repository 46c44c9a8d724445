"""The base classes of operators, whose hooks tell the plan what an operation does.

To add an operation, subclass `MapOperator` if it works on records as they stream by, or
`ShuffleSpec` (`shuffle_spec.py`) if it needs each key's records together. For tables, start from
`TableMapOperator` in `tables/base.py` or `TableShuffleSpec` in `tables/shuffling.py`. `select.py`
is a short example of the first kind, and `distinct/tables.py` of the second.

An operator is a frozen dataclass that travels from the caller to the driver and on to the tasks.
Its hooks are called in this order:

    the caller   the rules in plan/ ask `input_limit`, `group_keys`, `required_columns` and so on
    the driver   `bound`, with the inputs' schemas, just before the operator's stage runs
    each task    `MapOperator.apply` or `ShuffleSpec.build`, on the copy that `bound` returned

The defaults here are the cautious ones: an operator that overrides no hook gets all its input, and
no rule moves it. A table operator is the exception, in that it gets only the columns that it names
or passes on. Wherever a hook has a `side`, that is the index of an input, which is 0 unless the
operator has several.
"""

from collections.abc import Iterator
from dataclasses import field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from unskew.frozen import frozen
from unskew.operators import libraries
from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, function_name

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.compute as pc

# Some columns, by their names as `formats.arrow.column_names.caseless` gives them, or None for all.
RequiredColumns = frozenset[str] | None
# The columns whose every value reaches an output unchanged, or None for whole records.
WrittenColumns = frozenset[str] | None
NO_COLUMNS = frozenset[str]()
# The columns by which a table's rows come grouped, each group within one task.
GroupKeys = tuple[str, ...] | None


class SchemaOrigin(Enum):
    """What decides the schema of the table that an operator gives."""

    INPUTS = auto()
    DECLARATION = auto()
    DATA = auto()  # so it is known only once every batch has been made


class PushedLimit(NamedTuple):
    """Tells a node that a later `limit` will stop reading it early."""

    rows: int | None  # None if the plan cannot tell how many it takes, as before a filter


class PushedFilter(NamedTuple):
    """Tells a read that a later `filter` keeps only the rows for which an expression is true."""

    expression: "pc.Expression"
    # Each column that it names, as the read's consumer would name it. One that a step between
    # them computes is left out.
    sources: dict[str, str]


@frozen(eq=False, kw_only=True)
class Operator:
    name: ClassVar[str]  # the method that the user called, for messages
    # True for a table and False for records. The plan converts an input of the other kind.
    # With None the operator takes either, and gives what it takes.
    takes_tables: ClassVar[bool | None] = False
    gives_tables: ClassVar[bool | None] = False
    # Whether its output exists only once all its tasks have ended.
    ends_stage: ClassVar[bool] = False
    # Whether it evaluates the user's expressions, which may fail on a row as a function may.
    has_expressions: ClassVar[bool] = False

    # The user's functions. Compiling a job replaces each by its slot, an index into the job's list
    # of functions, so that the driver never loads user code. A task calls `context.function(slot)`.
    functions: tuple[Any, ...] = ()
    # Its name in the rejects, which is unique in its job. It has one only if its calls are guarded.
    step: str = field(default="", repr=False)
    # How many calls of its function may be in flight. With None, that may give no coroutine.
    concurrency: int | None = field(default=None, repr=False)
    is_async: bool = field(default=False, repr=False)
    # `bound` sets these two. A schema is None for records, and where the data decides it.
    input_schemas: "tuple[pa.Schema, ...]" = field(default=(), repr=False)
    output_schema: "pa.Schema | None" = field(default=None, repr=False)

    @property
    def is_guarded(self) -> bool:
        """Whether a task must make its calls through `guards/`."""
        return bool(self.step) or self.concurrency is not None

    @property
    def schema_origin(self) -> SchemaOrigin:
        """Says what decides the output's schema.

        If the data does, the rule `settle_schemas` spools the output until its types are known.
        """
        return SchemaOrigin.INPUTS

    @property
    def needs_one_schema(self) -> bool:
        """Whether all the batches of an input must have the same schema.

        If so, and they might differ, the rule `settle_schemas` unifies them first. That reads them
        all, so it is not done for a map operator before a `limit`, which gets them as they are.
        """
        return True

    @property
    def libraries(self) -> tuple[str, ...]:
        """The slow imports of its tasks, which a fork server does once for all its workers."""
        return libraries.TABLES if self.takes_tables or self.gives_tables else ()

    def describe(self) -> str:
        """Returns the operator's line in `explain()`. It must run no user code, not even `repr`."""
        return call_text(self.name, *map(function_name, self.functions))

    def remark(self) -> str:
        """Returns a sentence for `explain()` to print under that line, or an empty string."""
        return ""

    def bound(self, *schemas: "pa.Schema | None") -> Self:
        """Returns a copy whose `output_schema` follows from the schemas of its inputs.

        The caller tries this before the job starts if it knows the schemas, and the driver calls it
        before the operator's stage runs. An input of records has the schema None. Raise here if a
        column is missing or has the wrong type, so that the job fails before any work.
        """
        return self

    def empty_schema(self) -> "pa.Schema | None":
        """Returns the schema to use if the data should decide it, but there are no rows.

        The driver calls this when `bound` has left `output_schema` as None.
        """
        return None

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        """Returns the columns of one input that it needs to give the `required` output columns.

        The rule `prune_columns` asks, from the end of the plan backwards. Any other columns may be
        dropped before they reach the operator. Return None to get them all.
        """
        return None

    def input_limit(self, limit: PushedLimit | None) -> PushedLimit | None:
        """Returns the limit on reading its inputs, given the `limit` on reading its output.

        The rule `push_down_limits` asks. Return None if the inputs must be read to their ends.
        """
        return None

    @property
    def passes_filters(self) -> bool:
        """Whether rows that a later filter will drop may as well be left out of its input.

        The rule `push_down_filters` asks. Say no if anyone could tell: if it calls a function,
        numbers or keeps its rows, or may fail on one.
        """
        return False

    def source_column(self, name: str) -> str | None:
        """Returns the input column that an output column is a copy of, if that is sure.

        The same rule asks, before the schemas are known, so `name` may differ in case.
        """
        return None

    def pushed_filter(self) -> PushedFilter | None:
        """Returns the condition by which it drops rows, for the same rule."""
        return None

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        """Returns the columns by which its output is grouped, given those of its first input.

        The rule `reuse_shuffles` asks, so that a later operator on the same keys can skip its
        shuffle. Return None if the operator may change the keys or separate a group's rows.
        """
        return None

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        """Returns the columns of one input whose every value ends up, unchanged, in an output.

        `written` says the same of the operator's own output. `plan/key_lineage.py` asks, because
        `_report.json` may name a hot key only if the output beside it shows that key anyway.
        """
        return NO_COLUMNS


@frozen(eq=False, kw_only=True)
class PassThrough(Operator):
    """An operator that changes no record, so columns and schemas pass straight through it."""

    takes_tables: ClassVar[bool | None] = None
    gives_tables: ClassVar[bool | None] = None

    def bound(self, *schemas: "pa.Schema | None") -> Self:
        return replace(self, output_schema=schemas[0] if schemas else None)

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        return required

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        return written


class MapOperator(Operator):
    """An operator that needs no shuffle, so it runs inside the task that makes its input."""

    @property
    def is_one_to_one(self) -> bool:
        """Whether it gives exactly one record for each that it takes, so a limit passes through."""
        return False

    @property
    def makes_records(self) -> bool:
        """Whether what it gives may be a user's own objects, and not copies from a file."""
        return bool(self.functions)

    @property
    def needs_whole_groups(self) -> bool:
        """Whether it relies on `group_keys`, so that its input must stay in one task.

        Otherwise a task may hand the records that wait for it, or for an earlier step, to others.
        """
        return False

    @property
    def largest_batch(self) -> int | None:
        """The rows that its function gets at once, if the user chose that."""
        return None

    @property
    def needs_ordinals(self) -> bool:
        """Whether it must know each record's number in its input, through `numbered_from`."""
        return False

    def numbered_from(self, offset: int) -> Self:
        """Returns a copy for a task whose first record has `context.first_ordinal` plus this."""
        return self

    def input_limit(self, limit: PushedLimit | None) -> PushedLimit | None:
        return limit if limit is None or self.is_one_to_one else PushedLimit(None)

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        """Turns the stream of input records, or of a table's batches, into the output stream.

        Each task calls this once. It must read no further ahead than it has to, since an idle
        worker can still steal what it has not taken yet.
        """
        raise NotImplementedError
