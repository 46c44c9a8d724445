"""The base class of the operators that shuffle. `base.py` says when their hooks are called."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from unskew.operators.base import MapOperator, Operator, WrittenColumns
from unskew.operators.column_traits import ColumnTrait, ColumnTraits
from unskew.operators.context import TaskContext
from unskew.operators.shuffle_operator import ShuffleOperator


class FixedPlacement(NamedTuple):
    """Says that the operator picks each key's reducer, whatever the job's partitioner.

    The Hadoop and mrjob adapters use it, since their programs rely on Hadoop's numbered reducers.
    """

    reducers: int | None  # None is one for each worker
    balances: bool  # whether buckets of keys are dealt out by size, and not by Hadoop's hash


class HotKeys(NamedTuple):
    """What `explain()` says of a shuffle's hot keys."""

    how_divided: str = "`merge` joins the results of its slices"
    # What would let them be divided, if they cannot be.
    remedy: str = ""
    # Whether each map task reduces a key to a single record.
    are_folded: bool = False
    # Whether a user's `combine` shrinks a key in the map tasks.
    are_combined: bool = False


class KeyPass(NamedTuple):
    """One phase's work on the rows of a divided key."""

    name: str  # of the phase
    # Whether several tasks share the key's parts. Otherwise one goes through them in order.
    is_shared: bool = True


SUMMARISE_PARTS, REDUCE_PARTS = KeyPass("summarise parts"), KeyPass("reduce parts")


class ShuffleSpec(Operator):
    """An operator that brings each key's records together, and so ends a stage.

    The spec answers the plan and the driver. The `ShuffleOperator` from `build` does the work.
    """

    ends_stage = True

    @property
    def is_sort(self) -> bool:
        """Whether its output must be in the order of its keys, so the driver may not hash them."""
        return False

    @property
    def descending(self) -> bool:
        """Whether the tasks sort and merge its keys from the largest to the smallest."""
        return False

    @property
    def is_divisible(self) -> bool:
        """Whether the driver may divide a hot key into slices, which different tasks reduce."""
        return False

    @property
    def needs_stitch(self) -> bool:
        """Whether a further task must then join the slices' results, by calling `stitch`."""
        return True

    @property
    def key_passes(self) -> tuple[KeyPass, ...]:
        """If there are any, a divided key's own rows are kept, and further tasks go over them.

        Those call `key_reducer` in place of `stitch`. The last pass gives the key's output.
        """
        return ()

    @property
    def cuts_keys(self) -> bool:
        """Whether reduce tasks share a key that is divided. If not, only its `key_passes` do."""
        return True

    @property
    def has_contract(self) -> bool:
        """Whether a user's function promises the same result however a key's values are sliced.

        If so, the map tasks sample some keys, on which `contracts/` tests that promise.
        """
        return False

    @property
    def has_whole_tasks(self) -> bool:
        """Whether its reduce tasks can never be cut, which changes how the driver sizes them."""
        return False

    @property
    def placement(self) -> FixedPlacement | None:
        """None, unless the operator picks each key's reducer and starts the key with its number."""
        return None

    @property
    def has_row_for_empty_input(self) -> bool:
        """Whether it gives a row even for an empty input, so the driver must still run a task."""
        return False

    @property
    def most_records(self) -> int | None:
        """How many of its first records are read, or None for all. Each run keeps no more."""
        return None

    @property
    def hot_keys(self) -> HotKeys:
        return HotKeys()

    def build(self, context: TaskContext, side: int = 0) -> ShuffleOperator:
        """Returns the object that does the shuffle's work in one map, reduce or stitch task.

        `side` is the input that a map task reads or, in a join's reduce task, the streamed side.
        """
        raise NotImplementedError

    def checked_values(self, usual: int) -> int:
        """Returns how many of a key's first values the check of its contract needs."""
        return usual

    def coded_key(self, side: int) -> str | None:
        """Names a key column that a map task can take as a dictionary, and so hash less."""
        return None

    def kernel_functions(self, is_reduce: bool) -> tuple[int | None, ...]:
        """Returns the slots of the user's functions that a map or a reduce task calls directly.

        List those that do not go through `context.function`. The task asks before it starts, so
        that it can flush and close the objects behind them.
        """
        return ()

    def inspected(self, records: Iterator[Any], traits: set[ColumnTrait]) -> Iterator[Any]:
        """Passes on a map task's records, and adds to `traits` what all reducers must know.

        For example, `map_groups` notes the columns that have nulls, which decide pandas' types.
        """
        return records

    def with_traits(self, traits: ColumnTraits) -> Self:
        """Returns the spec for the reduce tasks. The driver passes all the map tasks' traits."""
        return self

    def top(self, rows: int) -> Self:
        """Returns a spec that need only give its first `rows` rows, or else `self`.

        The rule `take_top_k` calls this when a `limit` follows.
        """
        return self

    def with_keys_kept(self) -> Self:
        """Returns a spec that raises rather than give rows that belie its `group_keys`.

        The rule `reuse_shuffles` calls this when a later step skips its shuffle because of them.
        Only an operator whose keys a user's function could change need override it.
        """
        return self

    def without_shuffle(self, input_keys: tuple[str, ...]) -> MapOperator | None:
        """Returns a map operator that gives the same rows, or None if the shuffle is needed.

        The rule `reuse_shuffles` calls this when the input is already grouped by `input_keys`.
        """
        return None

    def writes_keys(self, written: WrittenColumns) -> bool:
        """Whether each of its keys ends up in an output, so that `_report.json` may name hot ones.

        `written` is as for `written_columns`.
        """
        return False
