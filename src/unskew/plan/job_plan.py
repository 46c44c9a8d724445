"""A job as its driver gets it: plain data, so that a server never loads the user's code."""

from unskew.frozen import frozen
from unskew.plan.options import JobOptions
from unskew.plan.stages import StageGraph
from unskew.storage.input_files import InputFile


@frozen(repr=False, kw_only=True)
class JobPlan:
    graph: StageGraph
    # Its partitioner is "function" if `partition_function` is the slot of one.
    options: JobOptions
    partition_function: int | None
    needs_closing: bool
    input_files: list[InputFile]
    libraries: tuple[str, ...]  # slow imports of its tasks, which a fork server can do for them
    identity: dict[str, dict[str, str]] | None = None  # if it may be resumed
