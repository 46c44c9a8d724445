"""An MRJob's steps as one job of the engine."""

import contextlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mrjob.conf import combine_jobconfs
from mrjob.job import MRJob
from mrjob.local import LocalMRJobRunner
from mrjob.util import log_to_null
from yaml import YAMLError  # type: ignore[import-untyped, unused-ignore]

from unskew.adapters.hadoop import settings
from unskew.adapters.hadoop.attempts import Blocks, Chain, Filter, Setup, TaskAttempt, new_job_id
from unskew.adapters.hadoop.commands import Command
from unskew.adapters.hadoop.inputs import FORMATS, InputFormat
from unskew.adapters.hadoop.key_rules import COMPARATOR, Joint, KeyEnd, KeyRules, key_rules
from unskew.adapters.hadoop.properties import Properties, warn
from unskew.adapters.hadoop.settings import Adapted, Wishes, through_tasks
from unskew.adapters.hadoop.shipping import ShippedFile, packed, shipped
from unskew.adapters.hadoop.shuffling import Combining, LineShuffle
from unskew.adapters.mrjob.scripts import Script
from unskew.adapters.mrjob.stages import InProcess, raw_input
from unskew.api.dataset import Dataset
from unskew.errors import ConfigError
from unskew.formats.splits import whole
from unskew.operators.base import FixedPlacement
from unskew.operators.reads import ReadFileTasks, ReadItems
from unskew.operators.writes import WriteBlocks
from unskew.storage.listing import list_files

_KEY_FIELDS = "stream.num.map.output.key.fields"
_KEY_SEPARATOR = "stream.map.output.field.separator"
_KEY_FIELD_PARTITIONER = "KeyFieldBasedPartitioner"
# With any of these, a task needs a process of its own, which mrjob's command line starts.
_PROCESS_OPTIONS = ("setup", "py_files", "python_bin", "task_python_bin")
_PROCESS_METHODS = ("execute", "run_mapper", "run_combiner", "run_reducer", "_read_input")
_JAVA_KEYWORDS = ("hadoop_input_format", "hadoop_output_format", "partitioner", "libjars")
_STDIN_BLOCK_SIZE = 1 << 16


@contextlib.contextmanager
def adapted(script: Script, job: Any, wishes: Wishes) -> Iterator[Adapted]:
    """mrjob's local runner merges the options, and is never run. Its files last for the block."""
    for number, step in enumerate(steps := job._steps_desc(), 1):
        if step["type"] != "streaming":
            raise ConfigError(f"step {number} is a {step['type']} step; unskew runs only MRStep")
    if not steps:
        raise ConfigError(f"{type(job).__name__} has no steps; give it a mapper or a reducer")
    if job.options.step_output_dir:
        raise ConfigError("--step-output-dir cannot be used: only the last step is written out")
    # The section of mrjob.conf that the same command line would get from mrjob, if that runs here.
    section = "inline" if job.options.runner in (None, "inline") else "local"
    job.options.runner = "local"
    if wishes.is_quiet:
        log_to_null("mrjob")
    keywords = job._runner_kwargs() | dict.fromkeys(_JAVA_KEYWORDS)
    # The runner never reads its `stdin`, but without one it would fail on a closed standard input.
    keywords |= {"bootstrap_mrjob": False, "stdin": [b""]}
    try:
        runner = type("Runner", (LocalMRJobRunner,), {"alias": section})(**keywords)
    except (OSError, ValueError, TypeError, YAMLError) as error:
        raise ConfigError(f"mrjob refuses the job's options: {error}") from None
    try:
        yield _Steps(script, job, runner, wishes).adapted()
    finally:
        runner._cleanup_local_tmp()


class _Steps:
    def __init__(self, script: Script, job: Any, runner: Any, wishes: Wishes) -> None:
        self._script, self._job, self._runner, self._wishes = script, job, runner, wishes
        self._steps: list[dict[str, Any]] = runner._get_steps()
        self._is_raw = bool(self._steps[0].get("input_manifest"))
        self._has_processes = any(runner._opts[name] for name in _PROCESS_OPTIONS) or any(
            getattr(type(job), name) is not getattr(MRJob, name) for name in _PROCESS_METHODS
        )
        self._partitioner = _known(job.partitioner(), [_KEY_FIELD_PARTITIONER, "HashPartitioner"])
        _known(job.hadoop_output_format(), ["TextOutputFormat"])
        if self._has_processes:
            runner._create_setup_wrapper_scripts()
        variables = {name: str(value) for name, value in runner._cmdenv().items()}
        files = packed(self._files())
        self._setup = Setup("", Properties(), variables, files, os.getcwd(), wishes.is_quiet)

    def _files(self) -> Iterator[ShippedFile]:
        folders = {archive: own for own, archive in self._runner._dir_to_archive_path.items()}
        for kind in "file", "archive":
            for name, path in self._runner._working_dir_mgr.name_to_path(kind).items():
                yield shipped(folders.get(path, path), kind == "archive")._replace(name=name)

    def adapted(self) -> Adapted:
        job_id, every = new_job_id(), list(map(self._properties, range(len(self._steps))))
        form = InputFormat.of(_known(self._job.hadoop_input_format(), FORMATS), every[0], None)
        form = replace(form, universal_newlines=False)
        dataset = self._input(form, every[0])
        for number, (step, properties) in enumerate(zip(self._steps, every, strict=True)):
            setup = self._setup._replace(job=f"{job_id[:-4]}{number + 1:04}", properties=properties)
            dataset = self._with_step(dataset, number, step, setup, None if number else form)
        options = settings.job_options(every, self._wishes, 1, type(self._job).__name__)
        return Adapted(dataset, WriteBlocks(settings.codec_of(every[-1])), options)

    def _input(self, form: InputFormat, properties: Properties) -> Dataset:
        paths = list(self._job.options.args) or ["-"]
        if "-" in paths and sys.stdin is None:
            raise ConfigError("standard input is closed; name the input files")
        if self._is_raw and "-" in paths:
            with open(saved := f"{self._runner._get_local_tmp_dir()}/STDIN", "wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
            paths[paths.index("-")] = saved
        inputs = [Dataset(ReadItems(_StandardInput()))] if "-" in paths else []
        if names := [path for path in paths if path != "-"]:
            files = list_files(names, reads_lines=not self._is_raw)
            whole_files = ReadFileTasks(list(map(whole, files)), form.text_format, None)
            inputs.append(Dataset(whole_files if self._is_raw else form.tasks(files, properties)))
        return Dataset.union(*inputs)

    def _with_step(
        self,
        dataset: Dataset,
        number: int,
        step: Mapping[str, Any],
        setup: Setup,
        form: InputFormat | None,
    ) -> Dataset:
        properties = setup.properties
        rules, placement = self._shuffling(step, properties)
        joint = Joint(rules.cut.separator, adds_separator=False)

        def chain(is_map: bool, stages: Sequence[Filter]) -> Chain:
            attempts = settings.most_attempts(properties, is_map, self._wishes, 1)
            return Chain(setup, is_map, stages, attempts, is_map and "combiner" in step)

        if "mapper" in step:
            stages = self._stages(number, "mapper", properties, form)
            if "combiner" in step:
                stages.append(Combining(self._stages(number, "combiner", properties), rules, joint))
            dataset = through_tasks(chain(True, stages), dataset)
        if "reducer" not in step:
            return dataset
        shuffle = LineShuffle("mrjob", rules, joint, placement)
        reducing = chain(False, self._stages(number, "reducer", properties))
        return through_tasks(reducing, Dataset(shuffle, dataset))

    def _stages(
        self, number: int, role: str, properties: Properties, form: InputFormat | None = None
    ) -> list[Filter]:
        substep, is_raw = self._steps[number][role], form is not None and self._is_raw
        stages: list[Filter] = [] if form is None else [_manifest if is_raw else form]

        def command(role: str, words: Sequence[str], must_succeed: bool = True) -> Command:
            timeout_s = settings.timeout_s(properties, 0)
            return Command(role, words, timeout_s, must_succeed, universal_newlines=False)

        if substep["type"] == "command":
            return [*stages, command(role, shlex.split(substep["command"]))]
        if self._has_processes:
            return [*stages, command(role, self._runner._substep_args(number, role))]
        if pre_filter := substep.get("pre_filter"):
            stages.append(command("pre-filter", ["/bin/sh", "-c", pre_filter], must_succeed=False))
        reads_file = form is not None and not (pre_filter or form.delimiter or form.longest)
        arguments, is_inline = self._runner._mr_job_extra_args(), self._runner.alias == "inline"
        stage = InProcess(self._script, role, number, arguments, reads_file, is_raw, is_inline)
        return [*stages, stage]

    def _properties(self, number: int) -> Properties:
        return Properties(self._runner._jobconf_for_step(number).items())

    def _shuffling(
        self, step: Mapping[str, Any], properties: Properties
    ) -> tuple[KeyRules, FixedPlacement | None]:
        """As on Hadoop if the job says how. Otherwise in ranges of keys, as mrjob itself does."""
        own = Properties(
            combine_jobconfs(self._runner._opts["jobconf"], step.get("jobconf")).items()
        )
        reducers = settings.reducers_of(own) if settings.REDUCERS in own else 0
        placement = FixedPlacement(reducers or None, self._wishes.balances)
        sorts_values = bool(self._job.sort_values())
        if not self._partitioner and own.keys().isdisjoint(
            [COMPARATOR, _KEY_FIELDS, _KEY_SEPARATOR]
        ):
            return KeyRules(sorts_values=sorts_values), placement if reducers else None
        cut = KeyEnd(
            properties.separator(_KEY_SEPARATOR), properties.number(_KEY_FIELDS, 1, least=1)
        )
        partitioner = self._partitioner or (_KEY_FIELD_PARTITIONER if sorts_values else None)
        return key_rules(properties, cut, partitioner), placement


class _StandardInput:
    """Read as the job is sent to the engine, in blocks like those of a file."""

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        offset = 0
        while block := sys.stdin.buffer.read(_STDIN_BLOCK_SIZE) + sys.stdin.buffer.readline():
            yield offset, block
            offset += len(block)
            if not block.endswith(b"\n"):  # a terminal would wait for a second end
                break


def _manifest(blocks: Blocks, attempt: TaskAttempt) -> Blocks:
    """The line by which mrjob tells a task of `mapper_raw` its file."""
    yield b"0\t" + os.fsencode(raw_input(attempt)[0]) + b"\n"


def _known(name: str | None, known: Sequence[str]) -> str | None:
    """Like mrjob's own runners, it does without a Java class, unless that would misread data."""
    if name is None or name.rpartition(".")[2] in known:
        return name
    if re.search("Sequence|Avro|Parquet|Orc", name):
        raise ConfigError(f"{name!r} is a binary format that unskew does not have")
    warn(f"{name!r} is ignored, as it is a Java class that unskew does not have")
    return None
