"""`one_pass`, which runs several writes as one job."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from unskew.api.actions import Action, submit
from unskew.api.loops import ReadVariable, read_variables
from unskew.api.run import Run
from unskew.errors import ConfigError
from unskew.frozen import frozen
from unskew.operators.reads import ReadFiles
from unskew.plan.nodes import in_order
from unskew.plan.options import JobOptions
from unskew.storage.folder_pruning import HIDDEN
from unskew.storage.locations import locate


@frozen(kw_only=True)
class _Write:
    action: Action
    run: Run
    waits: bool
    working_folder: str
    variables: list[ReadVariable]  # that its functions read, as they were when it was called


@dataclass
class _PendingWrites:
    writes: list[_Write] = field(default_factory=list)
    is_open: bool = True  # an asyncio task that began inside the block may outlive it


_block: ContextVar[_PendingWrites | None] = ContextVar("one_pass", default=None)


@contextlib.contextmanager
def one_pass() -> Iterator[None]:
    """The writes inside the block run as one job when it ends, and share their common steps.

    No output appears until all are complete. A block inside another is part of that one. If the
    job is killed while they are being swapped in, each is either its old self or its new one. If
    the block raises, nothing is written.

    The block waits for the job, unless every write has `wait=False`. Each write's `Run` can be used
    once the block has ended. Its report has that output's `records`, and the whole job's steps and
    counters. `collect` and its like run at once, as jobs of their own.

    Functions read their variables when the block ends, so one that has been assigned again since
    its write is refused. In a loop, bind it as in `lambda row, day=day: ...`. Two values for one
    option are refused too. With `resume`, all the outputs must be on one file system.

    >>> numbers = unskew.from_items(range(10))
    >>> with unskew.one_pass():
    ...     odd = numbers.filter(lambda number: number % 2).write_text("odd")
    ...     large = numbers.filter(lambda number: number > 7).write_text("large")
    >>> unskew.read_text("large").collect()
    ['8', '9']
    """
    if (outer := _open_block()) is not None:
        earlier = len(outer.writes)
        try:
            yield
        except BaseException:
            del outer.writes[earlier:]
            raise
        return
    token = _block.set(block := _PendingWrites())
    try:
        yield
    finally:
        block.is_open = False
        _block.reset(token)
    if block.writes:
        _run(block.writes)


def deferred(action: Action, waits: bool) -> Run | None:
    """The run of a write that must wait for the end of a block, or None outside any."""
    if (block := _open_block()) is None:
        return None
    require_inputs_written(action)
    if block.writes and action.engine is not block.writes[0].action.engine:
        raise ConfigError("the writes of one_pass are one job, so they need the same engine")
    functions = (f for node in in_order([action.end]) for f in node.operator.functions)
    variables = read_variables(filter(callable, functions))
    run = Run(action.options)
    block.writes.append(
        _Write(action=action, run=run, waits=waits, working_folder=os.getcwd(), variables=variables)
    )
    return run


def require_inputs_written(action: Action) -> None:
    """Inside a block, reading what it has yet to write would give the old files, or none."""
    if (block := _open_block()) is None:
        return
    pending = [_segments(write.action.path) for write in block.writes if write.action.path]
    # Outside a block too, a read of the first write would come before all the outputs.
    shared = set(in_order(write.action.end for write in block.writes[:1]))
    for node in set(in_order([action.end])) - shared:
        for pattern in node.operator.patterns if isinstance(node.operator, ReadFiles) else ():
            if any(_may_reach(_segments(pattern), output) for output in pending):
                raise ConfigError(
                    f"{locate(pattern)[1]!r} takes in files that are not written until the "
                    "one_pass block ends; read it after the block, or use their data set itself"
                )


def _open_block() -> _PendingWrites | None:
    block = _block.get()
    return block if block is not None and block.is_open else None


def _segments(path: str) -> list[str]:
    store, name = locate(path)
    return (name if store else os.path.realpath(os.path.expanduser(name))).strip("/").split("/")


def _may_reach(pattern: Sequence[str], output: Sequence[str]) -> bool:
    """Whether a path or a glob lies in the output, or would list it."""
    for depth, name in enumerate(output):
        if depth == len(pattern) or pattern[depth] == "**":
            return not any(below.startswith(HIDDEN) for below in output[depth:])
        is_skipped = name.startswith(HIDDEN) and not pattern[depth].startswith(HIDDEN)
        if name != pattern[depth] and (is_skipped or not fnmatchcase(name, pattern[depth])):
            return False
    return True


def _run(writes: Sequence[_Write]) -> None:
    for write in writes:
        if write.working_folder != os.getcwd():
            raise ConfigError(
                "the working folder has changed since a write in one_pass, whose paths are "
                "followed only when the block ends; change it before or after the block"
            )
        for variable in write.variables:
            variable.require_same_as_at("was given to a write in one_pass")
    actions = [write.action for write in writes]
    options = _job_options(actions)
    job = submit(actions, options)
    for end, write in enumerate(writes):
        write.run._attach(job, options, end)
    if any(write.waits for write in writes):
        writes[0].run.wait()


def _job_options(actions: Sequence[Action]) -> JobOptions:
    """An option that any write gives is the job's. Each output keeps its own `overwrite`."""
    if len({action.options.report_keys for action in actions}) > 1:
        raise ConfigError("give `report_keys` to all the writes of one_pass, or to none")
    chosen: dict[str, Any] = {}
    for action in actions:
        for name, value in action.options._asdict().items():
            if name not in action.given or name == "overwrite":
                continue
            if chosen.setdefault(name, value) != value and name != "name":
                raise ConfigError(
                    f"the writes of one_pass are one job, but give {name}={chosen[name]!r:.60} "
                    f"and {name}={value!r:.60}; give one value"
                )
    return JobOptions(**chosen)
