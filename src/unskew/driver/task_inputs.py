"""What the tasks of a stage read: splits of an input, or spans of an earlier stage's shuffle."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from unskew.frozen import frozen
from unskew.operators.base import MapOperator
from unskew.operators.reader import Source
from unskew.reporting.steps import StepLog
from unskew.worker.splits import SpoolSplit
from unskew.worker.table_splits import TableSource
from unskew.worker.tasks import Unsplittable
from unskew.worker.whole_files import WholeFiles

if TYPE_CHECKING:
    import pyarrow as pa


@frozen(eq=False, kw_only=True)
class TaskInput:
    source: Source | Unsplittable
    operators: tuple[MapOperator, ...] = ()  # that its records pass through, in turn
    side: int = 0  # which of a shuffle's inputs it belongs to
    step: StepLog | None = None  # the shuffle whose span it is
    worker: int | None = None  # the only one that may run it
    home: int | None = None  # the node that it should run on
    held: Mapping[int, float] | None = None  # a span's bytes on each node, if there are several
    opening_s: float = 0  # as in the scheduler's `Task`
    is_one_key: bool = False
    is_whole: bool = False  # so it is never cut

    @property
    def ordinals(self) -> range | None:
        """The numbers of its source's records in their spool or their files, if those are known."""
        return self.source.ordinals if isinstance(self.source, SpoolSplit | TableSource) else None

    @property
    def is_parsed(self) -> bool:
        """Whether its source calls a function of the user's."""
        return isinstance(self.source, WholeFiles) and self.source.parse is not None

    def then(self, operator: MapOperator) -> Self:
        return replace(self, operators=(*self.operators, operator))


@frozen(kw_only=True)
class NodeOutput:
    """The records of a node of the plan, as the task inputs that would give them in turn."""

    inputs: Sequence[TaskInput]
    is_table: bool = False
    # For records, their source schema: see `operators/tables/source_schemas.py`.
    schema: "pa.Schema | None" = None
    # Or else its batches' schemas may differ, and `schema` is for when it has no rows.
    # Records that were made from such batches have a source schema that only their tasks can tell.
    has_one_schema: bool = True

    @property
    def phase(self) -> str:
        """The name of a phase that reads it."""
        return "reduce" if any(task_input.step for task_input in self.inputs) else "map"

    def then(self, operator: MapOperator) -> Self:
        return replace(self, inputs=[task_input.then(operator) for task_input in self.inputs])


def cost_of_inputs(inputs: Iterable[TaskInput]) -> float:
    return sum(task_input.source.cost for task_input in inputs)
