"""One step: runs its maps under the job's partitioner, and tiles their runs with spans."""

from collections.abc import Sequence

from unskew.operators.recipes import Recipe
from unskew.runtime.execution import Execution
from unskew.runtime.feeds import Feed
from unskew.runtime.partitioning.ahead import Ahead
from unskew.runtime.partitioning.auto import Auto


def reduce_feeds(
    execution: Execution, operation: Recipe, feeds: Sequence[Feed], reads_all: bool
) -> list[Feed]:
    if operation.placement is None and execution.program.options.partitioner == "auto":
        return Auto(execution, operation).shuffle(feeds, reads_all)
    return Ahead(execution, operation).shuffle(feeds)
