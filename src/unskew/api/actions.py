"""An action, such as `collect` or a write, is one end of a job. This is where jobs start."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from unskew.api.engine import Engine, current_engine
from unskew.api.lazy_imports import appending
from unskew.api.loops import LoopVariables
from unskew.api.options import Options, check_options
from unskew.api.run import Run
from unskew.api.settings import require_working_folder
from unskew.errors import ConfigError, InputError, OutputError
from unskew.frozen import frozen
from unskew.lazy import LazyModule
from unskew.operators.base import Operator
from unskew.operators.writes import WritePartitionedDocuments, WriteTable, WriteText
from unskew.plan.nodes import PlanNode
from unskew.plan.options import JobOptions
from unskew.storage.appending import AppendedOutput, require_same_format
from unskew.storage.locations import locate
from unskew.storage.output import Output
from unskew.storage.output_kinds import open_appended_output, open_output

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.api import compiling
    from unskew.driver.job_handle import JobHandle
else:
    # It loads while the workers start.
    compiling = LazyModule("unskew.api.compiling")


@frozen(kw_only=True)
class Action:
    end: PlanNode  # whose operator is a destination
    loop_variables: LoopVariables
    path: str | None  # None if its records go to the caller
    options: JobOptions
    given: frozenset[str]  # the options that the user named
    engine: Engine
    mode: str | None = None  # "append" or "replace_partitions"

    @classmethod
    def of(cls, end: PlanNode, variables: LoopVariables, path: str | None, given: Options) -> Self:
        options, engine = check_options(given), given.get("engine") or current_engine()
        if not isinstance(engine, Engine):
            raise ConfigError(f"engine is {engine!r}; give an unskew.Engine")
        names = frozenset(name for name, value in given.items() if value is not None)
        return cls(
            end=end,
            loop_variables=variables,
            path=path,
            options=options,
            given=names,
            engine=engine,
        )

    def with_mode(self, mode: str | None) -> Self:
        if mode is None:
            return self
        if mode == "overwrite":
            raise ConfigError("there is no mode 'overwrite'; give overwrite=True instead")
        if mode not in ("append", "replace_partitions"):
            raise ConfigError(f"mode is {mode!r:.80}; use 'append' or 'replace_partitions'")
        if self.options.overwrite:
            raise ConfigError(
                f"mode={mode!r} keeps rows that `overwrite` would delete; give one or the other"
            )
        write = self.end.operator
        if mode != "append" and not (isinstance(write, WriteTable) and write.partition_by):
            raise ConfigError(
                "mode='replace_partitions' needs a table with `partition_by`; to replace the "
                "whole output, give overwrite=True instead"
            )
        return replace(self, mode=mode)


def start(action: Action, deliver: Callable[[bytes], object] | None = None) -> Run:
    """`deliver` takes each block of records that the job would otherwise collect."""
    try:
        return Run(action.options, submit([action], action.options, deliver))
    except (InputError, OutputError) as error:
        raise error.with_traceback(None) from error.__cause__  # our frames would bury its message


def submit(
    actions: Sequence[Action], options: JobOptions, deliver: Callable[[bytes], object] | None = None
) -> "JobHandle":
    """One job for all these actions, which have the same engine."""
    engine = actions[0].engine
    engine._started()
    options = _inline_options(options) if engine._is_inline else options
    require_working_folder()
    # Before the input is listed, so that no partition is replaced with rows that the job missed.
    appended = [_appended_output(action, options) for action in actions]
    with compiled(actions, options) as compilation:
        for action, schema, output in zip(actions, compilation.schemas, appended, strict=True):
            if output is not None:
                _require_fit(action.end.operator, schema, output)
                for paths in engine._caches.sources_of(compilation.caches):
                    output.note_cached(paths)
        inputs = [file.path for file in compilation.plan.input_files]
        return engine._submit(compilation, _outputs(actions, appended, options, inputs), deliver)


@contextmanager
def compiled(actions: Sequence[Action], options: JobOptions) -> Iterator["compiling.Compilation"]:
    """The caches that it reads stay until the block ends, and then for as long as its job runs."""
    with actions[0].engine._caches.held() as stored:
        # A job that resumes reads no cache, since its next run would not have that.
        cached = {} if options.resume else stored
        for action in actions:
            for variable, caches in action.loop_variables:
                if caches.isdisjoint(cached):
                    variable.require_unchanged()
        require_working_folder()
        yield compiling.Compilation(tuple(action.end for action in actions), options, cached)


def _appended_output(action: Action, options: JobOptions) -> AppendedOutput | None:
    if action.path is None or action.mode is None:
        return None
    _require_journal_folder(action.path, options)
    return open_appended_output(action.path, action.mode)


def _require_fit(write: Operator, schema: "pa.Schema | None", output: AppendedOutput) -> None:
    """As far as that can be told before any work."""
    assert isinstance(write, WriteTable | WriteText)
    suffix = write.form.suffix if isinstance(write, WriteTable) else write.suffix
    output.inspected(lambda parts: require_same_format(output.path, parts, suffix))
    if schema is not None and not isinstance(write, WriteText | WritePartitionedDocuments):
        appending.require_fit(write, schema, output)


def _outputs(
    actions: Sequence[Action],
    appended: Sequence[Output | None],
    options: JobOptions,
    inputs: list[str],
) -> list[Output]:
    outputs: list[Output] = []
    for action, opened in zip(actions, appended, strict=True):
        if action.path is not None:
            _require_journal_folder(action.path, options)
            output = opened or open_output(action.path, action.options.overwrite, inputs)
            _require_apart(output, outputs)
            outputs.append(output)
    if options.rejects is not None:
        if any(appended):  # an output that keeps the earlier jobs' rows keeps their rejects too
            output = open_appended_output(options.rejects, "append")
        else:
            givers = (action for action in actions if action.options.rejects is not None)
            output = open_output(options.rejects, all(a.options.overwrite for a in givers), inputs)
        _require_apart(output, outputs)
        outputs.append(output)
    elif any("max_rejects" in action.given for action in actions):
        raise ConfigError("max_rejects needs `rejects`, the folder to which they are written")
    return outputs


def _inline_options(options: JobOptions) -> JobOptions:
    """A thread cannot be stopped, and the caller's own functions have no fixed identity."""
    for name in ("timeout", "resume"):
        if getattr(options, name):
            logging.getLogger("unskew").warning("`%s` has no effect with workers=0", name)
    return options._replace(timeout=None, resume=False)


def _require_journal_folder(path: str, options: JobOptions) -> None:
    store, name = locate(path)
    if store is not None and options.resume:
        raise ConfigError(
            f"resume cannot keep its journal beside {name!r}, which is on an object store; "
            "write to a folder, or leave `resume` out"
        )


def _require_apart(output: Output, others: Sequence[Output]) -> None:
    for other in filter(output.overlaps, others):
        raise ConfigError(
            f"the job writes both {other.path!r} and {output.path!r}; "
            "give each a folder that is outside the others"
        )
