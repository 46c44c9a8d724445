"""Runs an MRJob's mapper, combiner or reducer in the worker, as if it had a process to itself."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from mrjob.job import MRJob

from unskew.adapters.hadoop.attempts import Blocks, TaskAttempt
from unskew.adapters.mrjob.protocols import ProtocolInput, ProtocolOutput
from unskew.adapters.mrjob.scripts import JobScript, as_main
from unskew.caller.logs import handler_kind
from unskew.errors import UserCodeError, storage_errors
from unskew.formats.text.lines import TextFormat, line_number
from unskew.frozen import frozen
from unskew.operators.counters import increment
from unskew.operators.failures import describe_failure
from unskew.storage.compression import decompressed
from unskew.storage.input_files import open_input

_BLOCK_SIZE = 1 << 17
_METHODS = {"mapper": "map_pairs", "combiner": "combine_pairs", "reducer": "reduce_pairs"}


@frozen()
class InProcessFilter:
    script: JobScript
    role: str
    step: int
    arguments: Sequence[str]
    # Whether its input lines are those of the input file, so that an error can give a line number.
    reads_file: bool = False
    is_raw: bool = False
    # mrjob's inline runner runs the top of the script in the caller's folder, and only the job in
    # the task's folder.
    loads_in_callers_folder: bool = False

    def __call__(self, blocks: Blocks, attempt: TaskAttempt) -> Blocks:
        return _FilterRun(self, blocks, attempt).blocks()


class _FilterRun:
    """One run of an `InProcessFilter`.

    A mapper and its combiner take turns in one process. Each therefore sets the working folder,
    environment, `sys.argv` and standard streams only while its code runs.
    """

    def __init__(self, spec: InProcessFilter, blocks: Blocks, attempt: TaskAttempt) -> None:
        self._spec, self._input, self._attempt = spec, blocks, attempt
        self._module = spec.script.new_module()
        self._arguments = [f"--step-num={spec.step}", f"--{spec.role}", *spec.arguments]
        self._process_state = contextlib.ExitStack()
        self._input_failure: BaseException | None = None
        self._pairs: ProtocolInput | None = None
        self._out = ProtocolOutput()
        self._stdout = _text_file(_TaskStream(self._out.write, 1))
        self._stderr = _text_file(_TaskStream(attempt.reporter.write, 2))

    def blocks(self) -> Blocks:
        if self._spec.is_raw:
            self._arguments += raw_input(self._attempt)
        with self._running_job_code():
            job = self._job()
            read, write = job.pick_protocols(self._spec.step, self._spec.role)
            pairs = chain.from_iterable(self._batches(ProtocolInput(read)))
            results = iter(getattr(job, _METHODS[self._spec.role])(pairs, self._spec.step))
        is_over = False
        while not is_over:
            with self._running_job_code():
                is_over = self._out.fill(results, write, _BLOCK_SIZE)
            yield self._out.take(is_over)

    def _job(self) -> Any:
        folder = self._attempt.config.callers_folder
        if not (self._spec.loads_in_callers_folder and os.path.isdir(folder)):
            folder = self._attempt.folder
        with contextlib.chdir(folder), _no_repeated_log_handlers():
            # Stop the script before its job builds an argument parser, which is most of what a
            # small task costs.
            unparsed = self._spec.script.unparsed_job(self._module, stop_at="__init__")
        job = type(unparsed)(self._arguments)
        self._out.take(True)  # Drop what the script printed while it was loading.
        if type(job).increment_counter is MRJob.increment_counter:
            job.increment_counter = _increment_counter
        return job

    def _batches(self, pairs: ProtocolInput) -> Iterator[ProtocolInput]:
        while not self._spec.is_raw:
            self._process_state.close()
            try:
                block = next(self._input, None)
            except BaseException as error:
                self._input_failure = error
                raise
            finally:
                self._enter()
            if block is None:
                break
            self._pairs = pairs
            yield pairs.of(block)
        self._pairs = None

    @contextlib.contextmanager
    def _running_job_code(self) -> Iterator[None]:
        self._enter()
        try:
            yield
        except (Exception, SystemExit) as error:
            if self._input_failure is None:
                failure = describe_failure(error, self._location)
                if failure.kind is not UserCodeError:
                    raise
                what = f"the {self._spec.role} of step {self._spec.step + 1}"
                raise UserCodeError(failure.message.replace("a function", what, 1)) from None
        finally:
            self._process_state.close()
        if self._input_failure is not None:  # even if the job's code caught it
            raise self._input_failure

    def _enter(self) -> None:
        attempt, leave = self._attempt, self._process_state
        leave.enter_context(as_main(self._module, [self._spec.script.path, *self._arguments]))
        leave.enter_context(contextlib.chdir(attempt.folder))
        leave.callback(_set_variables, {name: os.environ.get(name) for name in attempt.variables})
        # Keep the worker's TMPDIR. The tempfile module remembers the first that it sees, and this
        # task's will be gone when the next task runs.
        _set_variables({**attempt.variables, "TMPDIR": os.environ.get("TMPDIR")})
        leave.enter_context(contextlib.redirect_stdout(self._stdout))
        leave.enter_context(contextlib.redirect_stderr(self._stderr))
        leave.callback(setattr, sys, "path", sys.path)
        sys.path = [attempt.shipped_folder, *sys.path]

    def _location(self) -> str:
        if self._pairs is None or not (taken := self._pairs.taken):
            return str(self._attempt)
        line, file_range = self._pairs.last_line(), self._attempt.task.file_range
        if self._spec.reads_file and file_range is not None:
            form = TextFormat("latin-1", universal_newlines=False)
            first = line_number(file_range.file, form, self._attempt.block_offset)
            return f"{file_range.file.name!r}, line {first + taken - 1}"
        text = line.decode("utf-8", "backslashreplace")
        if self._spec.role == "mapper":
            return f"the line {text!r:.200}"
        return f"or just before the key {text.partition(chr(9))[0][:200]}"


class _TaskStream(io.RawIOBase):
    """Stands in for standard output or error, and hands what is written to a function."""

    name = "<task>"

    def __init__(self, take: Callable[[bytes], None], descriptor: int) -> None:
        self._take, self._descriptor = take, descriptor

    def fileno(self) -> int:
        """The worker's real descriptor, for `subprocess`, `faulthandler` and the like."""
        return self._descriptor

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._take(bytes(data))
        return len(data)


def _text_file(stream: _TaskStream) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, "utf-8", "surrogateescape", write_through=True)


@contextlib.contextmanager
def _no_repeated_log_handlers() -> Iterator[None]:
    """Loggers outlive a task, so each run of the script would add its handlers once more."""

    loggers = logging.root, *logging.root.manager.loggerDict.values()
    before = {log: log.handlers[:] for log in loggers if isinstance(log, logging.Logger)}
    yield
    for logger, earlier in before.items():
        served = {handler_kind(handler) for handler in logger.handlers if handler in earlier}
        for handler in logger.handlers[:]:
            if handler not in earlier and handler_kind(handler) in served:
                logger.removeHandler(handler)
                handler.close()


def raw_input(attempt: TaskAttempt) -> list[str]:
    """Returns a local path to the task's whole file, decompressed as mrjob would, and its URI."""
    assert attempt.task.file_range is not None
    file = attempt.task.file_range.file
    uri, (stem, suffix) = attempt.uri_of(file).removeprefix("file://"), os.path.splitext(file.name)
    codec = {".gz": "gzip", ".bz2": "bzip2"}.get(suffix)
    if file.store is None and not codec:
        return [uri, uri]
    path = os.path.join(attempt.variables["TMPDIR"], os.path.basename(stem if codec else file.name))
    with open_input(file) as source, storage_errors(path), open(path, "wb") as copy:
        chunks = iter(partial(source.read, _BLOCK_SIZE), b"")
        copy.writelines(decompressed(source, file.name, codec, _BLOCK_SIZE) if codec else chunks)
    return [path, uri]


def _set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _increment_counter(group: object, counter: object, amount: int = 1) -> None:
    if not isinstance(amount, int):
        raise TypeError(f"amount must be an integer, not {amount!r}")
    increment(f"{str(group).replace(',', ';')},{str(counter).replace(',', ';')}", int(amount))
