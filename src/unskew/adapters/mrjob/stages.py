"""An MRJob's mapper, combiner or reducer, run in the worker as if it had a process to itself."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from unskew.adapters.hadoop.attempts import Blocks, TaskAttempt
from unskew.adapters.mrjob.protocols import Pairs, ProtocolOutput
from unskew.adapters.mrjob.scripts import Script, as_main
from unskew.errors import UserCodeError, storage_errors
from unskew.formats.text.lines import TextFormat, line_number
from unskew.operators.counters import increment
from unskew.operators.failures import describe_failure
from unskew.storage.compression import decompressed
from unskew.storage.input_files import open_input

_BLOCK_SIZE = 1 << 17
_METHODS = {"mapper": "map_pairs", "combiner": "combine_pairs", "reducer": "reduce_pairs"}


@dataclass(frozen=True)
class InProcess:
    script: Script
    role: str
    step: int
    arguments: Sequence[str]
    # Whether its lines are those of the input file, one for one.
    reads_file: bool = False
    is_raw: bool = False
    # mrjob's inline runner runs the top of the script there, and only the job in the task's folder.
    loads_in_callers_folder: bool = False

    def __call__(self, blocks: Blocks, attempt: TaskAttempt) -> Blocks:
        return _Task(self, blocks, attempt).blocks()


class _Task:
    """Stages take turns in one process, so each puts its surroundings up only while it runs."""

    def __init__(self, stage: InProcess, blocks: Blocks, attempt: TaskAttempt) -> None:
        self._stage, self._input, self._attempt = stage, blocks, attempt
        self._module = stage.script.new_module()
        self._arguments = [f"--step-num={stage.step}", f"--{stage.role}", *stage.arguments]
        self._surroundings = contextlib.ExitStack()
        self._input_failure: BaseException | None = None
        self._pairs: Pairs | None = None
        self._out = ProtocolOutput()
        self._stdout = _text_file(_Sink(self._out.write, 1))
        self._stderr = _text_file(_Sink(attempt.reporter.write, 2))

    def blocks(self) -> Blocks:
        if self._stage.is_raw:
            self._arguments += raw_input(self._attempt)
        with self._turn():
            job = self._job()
            read, write = job.pick_protocols(self._stage.step, self._stage.role)
            pairs = chain.from_iterable(self._batches(Pairs(read)))
            results = iter(getattr(job, _METHODS[self._stage.role])(pairs, self._stage.step))
        is_over = False
        while not is_over:
            with self._turn():
                is_over = self._out.fill(results, write, _BLOCK_SIZE)
            yield self._out.take(is_over)

    def _job(self) -> Any:
        from mrjob.job import MRJob

        folder = self._attempt.setup.callers_folder
        if not (self._stage.loads_in_callers_folder and os.path.isdir(folder)):
            folder = self._attempt.folder
        with contextlib.chdir(folder), _no_repeated_log_handlers():
            # Before it builds its parser, which is most of what a small task costs.
            unparsed = self._stage.script.unparsed_job(self._module, stop_at="__init__")
        job = type(unparsed)(self._arguments)
        self._out.take(True)  # and drop what the script printed as it was loaded
        if type(job).increment_counter is MRJob.increment_counter:
            job.increment_counter = _increment_counter
        return job

    def _batches(self, pairs: Pairs) -> Iterator[Pairs]:
        while not self._stage.is_raw:
            self._surroundings.close()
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
    def _turn(self) -> Iterator[None]:
        self._enter()
        try:
            yield
        except (Exception, SystemExit) as error:
            if self._input_failure is None:
                failure = describe_failure(error, self._place)
                if failure.kind is not UserCodeError:
                    raise
                what = f"the {self._stage.role} of step {self._stage.step + 1}"
                raise UserCodeError(failure.message.replace("a function", what, 1)) from None
        finally:
            self._surroundings.close()
        if self._input_failure is not None:  # even if the job's code caught it
            raise self._input_failure

    def _enter(self) -> None:
        attempt, leave = self._attempt, self._surroundings
        leave.enter_context(as_main(self._module, [self._stage.script.path, *self._arguments]))
        leave.enter_context(contextlib.chdir(attempt.folder))
        leave.callback(_set_variables, {name: os.environ.get(name) for name in attempt.variables})
        # The module remembers the first TMPDIR that it sees, which will be gone for the next task.
        _set_variables({**attempt.variables, "TMPDIR": os.environ.get("TMPDIR")})
        leave.enter_context(contextlib.redirect_stdout(self._stdout))
        leave.enter_context(contextlib.redirect_stderr(self._stderr))
        leave.callback(setattr, sys, "path", sys.path)
        sys.path = [attempt.shipped_folder, *sys.path]

    def _place(self) -> str:
        if self._pairs is None or not (taken := self._pairs.taken):
            return str(self._attempt)
        line, piece = self._pairs.last_line(), self._attempt.task.file_range
        if self._stage.reads_file and piece is not None:
            form = TextFormat("latin-1", universal_newlines=False)
            first = line_number(piece.file, form, self._attempt.block_offset)
            return f"{piece.file.name!r}, line {first + taken - 1}"
        text = line.decode("utf-8", "backslashreplace")
        if self._stage.role == "mapper":
            return f"the line {text!r:.200}"
        return f"or just before the key {text.partition(chr(9))[0][:200]}"


class _Sink(io.RawIOBase):
    name = "<task>"

    def __init__(self, take: Callable[[bytes], None], descriptor: int) -> None:
        self._take, self._descriptor = take, descriptor

    def fileno(self) -> int:
        """The worker's own, for `subprocess`, `faulthandler` and the like."""
        return self._descriptor

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._take(bytes(data))
        return len(data)


def _text_file(sink: _Sink) -> io.TextIOWrapper:
    return io.TextIOWrapper(sink, "utf-8", "surrogateescape", write_through=True)


@contextlib.contextmanager
def _no_repeated_log_handlers() -> Iterator[None]:
    """Loggers outlive a task, so each run of the script would add its handlers once more."""

    def target(handler: logging.Handler) -> tuple[str, str | None]:
        return type(handler).__qualname__, getattr(handler, "baseFilename", None)

    loggers = logging.root, *logging.root.manager.loggerDict.values()
    before = {own: own.handlers[:] for own in loggers if isinstance(own, logging.Logger)}
    yield
    for logger, earlier in before.items():
        served = {target(own) for own in logger.handlers if own in earlier}
        for handler in logger.handlers[:]:
            if handler not in earlier and target(handler) in served:
                logger.removeHandler(handler)
                handler.close()


def raw_input(attempt: TaskAttempt) -> list[str]:
    """A path to the task's whole file, unpacked as mrjob would, and its URI."""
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
