"""A map or reduce task: a chain of stages, run in the folder and environment that Hadoop gives."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from unskew.adapters.hadoop.properties import Properties
from unskew.adapters.hadoop.reporter import Reporter
from unskew.adapters.hadoop.shipping import ShippedFile, unpack
from unskew.errors import OutputError, UserCodeError, storage_errors
from unskew.operators.context import TaskContext
from unskew.operators.whole_tasks import WholeTask
from unskew.storage.durability import sync_on_node
from unskew.storage.input_files import InputFile

Blocks = Iterator[bytes]
Filter = Callable[[Any, "TaskAttempt"], Blocks]


class Setup(NamedTuple):
    """What all the tasks of one step share."""

    job: str
    properties: Properties
    variables: Mapping[str, str]  # which beat the properties
    files: Sequence[ShippedFile]
    callers_folder: str
    is_quiet: bool
    # Names in the caller's folder that the commands use without shipping them.
    borrowed: Sequence[str] = ()


def new_job_id() -> str:
    return f"{time.time_ns() // 1000}_0001"


class TaskAttempt:
    def __init__(self, chain: "Chain", task: WholeTask, context: TaskContext) -> None:
        self.setup, self.task, self.context = chain.setup, task, context
        self.combiner_memory = context.buffer_memory
        self._is_map, self._root = chain.is_map, context.new_path(task.folder)
        self.folder, self._side_folder = f"{self._root}/work", f"{self._root}/output"
        self._id = f"{chain.setup.job}_{'m' if chain.is_map else 'r'}_{task.number:06}"
        prefix = chain.setup.properties.text("stream.stderr.reporter.prefix", "reporter:")
        self.reporter = Reporter(f"task_{self._id}", prefix, chain.setup.is_quiet)
        self.variables = self._variables()
        self.block_offset = 0  # in the input file, of the lines that were last read

    def __str__(self) -> str:
        name = f"{'map' if self._is_map else 'reduce'} task {self.task.number}"
        if (piece := self.task.file_range) is not None:
            is_whole = (piece.start, piece.stop) == (0, piece.file.size)
            within = "" if is_whole else f"bytes {piece.start} to {piece.stop} of "
            name += f", on {within}{piece.file.name!r}"
        return name + (f", attempt {self.context.failures + 1}" if self.context.failures else "")

    def uri_of(self, file: InputFile) -> str:
        """By the name that the user gave, since a script may tell its inputs apart by that."""
        if file.store is not None:
            return file.name
        return "file://" + os.path.normpath(os.path.join(self.setup.callers_folder, file.name))

    def _variables(self) -> dict[str, str]:
        own = {
            "mapreduce.job.id": f"job_{self.setup.job}",
            "mapreduce.job.local.dir": self.folder,
            f"mapreduce.job.{'maps' if self._is_map else 'reduces'}": self.task.siblings,
            "mapreduce.task.id": f"task_{self._id}",
            "mapreduce.task.attempt.id": f"attempt_{self._id}_{self.context.earlier_attempts}",
            "mapreduce.task.ismap": str(self._is_map).lower(),
            "mapreduce.task.partition": self.task.number,
            "mapreduce.task.output.dir": self._side_folder,
        }
        if (piece := self.task.file_range) is not None:
            own["mapreduce.map.input.file"] = self.uri_of(piece.file)
            own["mapreduce.map.input.start"] = piece.start
            own["mapreduce.map.input.length"] = piece.stop - piece.start
        texts = ((name, str(value)) for name, value in own.items())
        properties = Properties([*self.setup.properties.items(), *texts])
        variables = {**dict(properties.variables()), "HADOOP_ROOT_LOGGER": ""}
        return {**variables, **self.setup.variables, "TMPDIR": f"{self._root}/tmp"}

    @contextlib.contextmanager
    def housed(self) -> Iterator[None]:
        try:
            with storage_errors(self._root):
                self._furnish()
            yield
            self._keep_side_files()
        finally:
            self.reporter.close()
            shutil.rmtree(self._root, ignore_errors=True)

    def _furnish(self) -> None:
        for folder in self.folder, self._side_folder, self.variables["TMPDIR"]:
            os.makedirs(folder)
        make = partial(unpack, self.setup.files, f"{self._root}-shipped")
        self.shipped_folder: str = self.context.instances.held("shipped files", make)
        names = os.listdir(self.shipped_folder)
        links = dict.fromkeys(self.setup.borrowed, self.setup.callers_folder)
        for name, folder in (links | dict.fromkeys(names, self.shipped_folder)).items():
            os.symlink(os.path.join(folder, name), os.path.join(self.folder, name))

    def _keep_side_files(self) -> None:
        with storage_errors(self._side_folder):
            for parent, _, names in os.walk(self._side_folder):
                for path in (os.path.join(parent, name) for name in names):
                    name = os.path.relpath(path, self._side_folder)
                    if self.task.staging is None:
                        raise OutputError(
                            f"{self} wrote {name!r} to mapreduce_task_output_dir, which only a "
                            "job with an output folder on a disk can keep"
                        )
                    staged = self.context.new_path(self.task.staging)
                    self.context.side_files.append((name, shutil.copy(path, staged)))
        sync_on_node([staged for _, staged in self.context.side_files])


def through(stages: Sequence[Filter], records: Iterator[Any], attempt: TaskAttempt) -> Blocks:
    """Each stage takes what the one before it gives. None runs on once this has ended."""
    with contextlib.ExitStack() as running:
        for stage in stages:
            records = stage(records, attempt)
            if isinstance(records, Generator):
                running.callback(records.close)
        yield from filter(None, records)


class Chain:
    """The function of a whole task."""

    def __init__(
        self,
        setup: Setup,
        is_map: bool,
        stages: Sequence[Filter],
        most_attempts: int,
        combines: bool,
    ) -> None:
        self.setup, self.is_map, self._stages = setup, is_map, stages
        self._most_attempts, self._combines = most_attempts, combines

    def __call__(self, records: Iterator[Any], task: WholeTask, context: TaskContext) -> Blocks:
        if self._combines:  # now, before the shuffle makes its table from the other half
            context.buffer_memory //= 2
        return self._blocks(records, TaskAttempt(self, task, context))

    def _blocks(self, records: Iterator[Any], attempt: TaskAttempt) -> Blocks:
        context = attempt.context
        try:
            with attempt.housed():
                yield from through(self._stages, records, attempt)
        except UserCodeError:
            # The message has the place, and the reading is ahead of it.
            context.location = lambda: None
            context.may_retry &= context.failures + 1 < self._most_attempts
            raise
