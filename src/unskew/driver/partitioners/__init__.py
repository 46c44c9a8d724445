"""One step: runs its maps under the job's partitioner, and tiles their runs with spans."""

from collections.abc import Sequence

from unskew.driver.execution import Execution
from unskew.driver.partitioners.ahead import AheadPartitioner
from unskew.driver.partitioners.auto import AutoPartitioner
from unskew.driver.task_inputs import TaskInput
from unskew.operators.recipes import ShuffleSpec


def reduce_task_inputs(
    execution: Execution, operation: ShuffleSpec, task_inputs: Sequence[TaskInput], reads_all: bool
) -> list[TaskInput]:
    if operation.placement is None and execution.program.options.partitioner == "auto":
        return AutoPartitioner(execution, operation).shuffle(task_inputs, reads_all)
    return AheadPartitioner(execution, operation).shuffle(task_inputs)
