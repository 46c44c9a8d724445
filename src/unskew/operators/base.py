"""What the plan knows of an operation. Every operation subclasses one of the classes here.

An operator is plain data that the caller, the driver and the tasks all hold. The defaults are the
cautious ones: an operator that overrides no hook gets all its input, and no rule moves it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from unskew.operators.context import TaskContext
from unskew.operators.descriptions import call_text, function_name
from unskew.operators.shuffle_operator import ShuffleOperator

if TYPE_CHECKING:
    import pyarrow as pa

# Some columns by their folded names, or None for all.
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
    """A `limit` further on stops reading early."""

    rows: int | None  # None if the plan cannot tell how many it takes, as before a filter


@dataclass(frozen=True, eq=False, kw_only=True)
class Operator:
    name: ClassVar[str]  # that of its method, for messages
    # Records or a table. With None it takes either, and gives what it takes.
    takes_tables: ClassVar[bool | None] = False
    gives_tables: ClassVar[bool | None] = False
    # Whether its output exists only once all its tasks have ended.
    ends_stage: ClassVar[bool] = False

    # The user's functions. Compiling a job puts their slots in `TaskContext.functions` in their
    # stead, so that the driver never has to load them.
    functions: tuple[Any, ...] = ()
    # `bound` sets these two. A schema is None for records, and where the data decides it.
    input_schemas: "tuple[pa.Schema, ...]" = field(default=(), repr=False)
    output_schema: "pa.Schema | None" = field(default=None, repr=False)

    @property
    def schema_origin(self) -> SchemaOrigin:
        return SchemaOrigin.INPUTS

    @property
    def needs_one_schema(self) -> bool:
        """Whether all the batches of an input must have the same schema."""
        return True

    def describe(self) -> str:
        """Its line in `explain()`, which must call no user code, not even `repr`."""
        return call_text(self.name, *map(function_name, self.functions))

    def remark(self) -> str:
        """A sentence for `explain()` to put under that line."""
        return ""

    def bound(self, *schemas: "pa.Schema | None") -> Self:
        """Itself for inputs with these schemas. It raises if it cannot work on them."""
        return self

    def empty_schema(self) -> "pa.Schema | None":
        """That of its output if the data should decide it, and there are no rows."""
        return None

    def required_columns(self, required: RequiredColumns, side: int = 0) -> RequiredColumns:
        """The columns of one input that it takes to give the `required` ones."""
        return None

    def input_limit(self, limit: PushedLimit | None) -> PushedLimit | None:
        """How much of its inputs is read, given how much of its output is."""
        return None

    def group_keys(self, input_keys: GroupKeys) -> GroupKeys:
        """Those of its output, given those of its first input."""
        return None

    def written_columns(self, written: WrittenColumns, side: int = 0) -> WrittenColumns:
        """Those of one input, given those of its output. `_report.json` may name their values."""
        return NO_COLUMNS


@dataclass(frozen=True, eq=False, kw_only=True)
class Transparent(Operator):
    """An operator that changes no record."""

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
        return False

    def input_limit(self, limit: PushedLimit | None) -> PushedLimit | None:
        return limit if limit is None or self.is_one_to_one else PushedLimit(None)

    def apply(self, stream: Iterator[Any], context: TaskContext) -> Iterator[Any]:
        """From records, or the batches of a table, to its own. It must read no further ahead
        than it has to, since what it has not taken yet can still be stolen."""
        raise NotImplementedError


class FixedPlacement(NamedTuple):
    reducers: int | None  # None is one for each worker
    balances: bool  # buckets of keys by their sizes, or else it is Hadoop's


class HotKeys(NamedTuple):
    """What `explain()` says of a shuffle's hot keys."""

    how_divided: str = "`merge` joins the results of its slices"
    # What would let them be divided, if they cannot be.
    remedy: str = ""
    # Whether the map tasks reduce a key to next to nothing, or shrink it.
    are_folded: bool = False
    are_combined: bool = False


class ShuffleSpec(Operator):
    """An operator that brings each key's records together. `build` gives its tasks' side."""

    ends_stage = True

    @property
    def is_sort(self) -> bool:
        """Whether its output is in the order of its keys."""
        return False

    @property
    def descending(self) -> bool:
        return False

    @property
    def is_divisible(self) -> bool:
        """Whether a key's values may be reduced in slices."""
        return False

    @property
    def needs_stitch(self) -> bool:
        """Whether the results of a key's slices must then be merged."""
        return True

    @property
    def has_contract(self) -> bool:
        """Whether the result must not depend on how a user's function meets a key's values."""
        return False

    @property
    def has_whole_tasks(self) -> bool:
        """Whether its reduce tasks are never cut."""
        return False

    @property
    def placement(self) -> FixedPlacement | None:
        """If it starts each key with its reducer's number, whatever the job's partitioner."""
        return None

    @property
    def has_row_for_nothing(self) -> bool:
        """Whether it gives a row even for an input that has none."""
        return False

    @property
    def most_records(self) -> int | None:
        """If only so many of its first records are read, so that a run may drop its others."""
        return None

    @property
    def hot_keys(self) -> HotKeys:
        return HotKeys()

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        """`side` is the input that the task maps or, in a join's reduce task, that drives it."""
        raise NotImplementedError

    def kernel_functions(self, is_reduce: bool) -> tuple[int | None, ...]:
        """The slots of the functions that kernels call, whose objects a task must flush too."""
        return ()

    def inspected(self, records: Iterator[Any], findings: set[Any]) -> Iterator[Any]:
        """A map task's records. What every reducer must know of them is added to `findings`."""
        return records

    def with_findings(self, findings: frozenset[Any]) -> Self:
        """For the reducers, with the findings of all the map tasks."""
        return self

    def top(self, rows: int) -> Self:
        """Itself if only its first rows are read, so that it may leave out the others."""
        return self

    def without_shuffle(self, input_keys: tuple[str, ...]) -> MapOperator | None:
        """An operator that gives the same rows from an input that is grouped by these keys."""
        return None

    def writes_keys(self, written: WrittenColumns) -> bool:
        """Whether each of its keys reaches the output, so that naming one leaks nothing."""
        return False
