"""Translates an MRJob's steps into one job of the engine."""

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
from unskew.adapters.hadoop.attempts import (
    Blocks,
    Filter,
    FilterChain,
    StepConfig,
    TaskAttempt,
    new_job_id,
)
from unskew.adapters.hadoop.commands import CommandFilter
from unskew.adapters.hadoop.distributed_cache import ShippedFile, embed_contents, shipped_file
from unskew.adapters.hadoop.inputs import FORMATS, InputFormat
from unskew.adapters.hadoop.key_rules import COMPARATOR, KeyEnd, KeyRules, LineLayout, key_rules
from unskew.adapters.hadoop.properties import Properties, warn
from unskew.adapters.hadoop.settings import AdapterFlags, TranslatedJob, add_tasks
from unskew.adapters.hadoop.shuffle import CombinerFilter, LineShuffle
from unskew.adapters.mrjob.in_process import InProcessFilter, raw_input
from unskew.adapters.mrjob.scripts import JobScript
from unskew.api.dataset import Dataset
from unskew.errors import ConfigError
from unskew.formats.splits import whole
from unskew.operators.reads import ReadFileTasks, ReadItems
from unskew.operators.shuffle_spec import FixedPlacement
from unskew.operators.writes import WriteBlocks
from unskew.storage.listing import list_files

_KEY_FIELDS = "stream.num.map.output.key.fields"
_KEY_SEPARATOR = "stream.map.output.field.separator"
_KEY_FIELD_PARTITIONER = "KeyFieldBasedPartitioner"
# If a job uses any of these, each task runs in a new process, through mrjob's command line.
_PROCESS_OPTIONS = ("setup", "py_files", "python_bin", "task_python_bin")
_PROCESS_METHODS = ("execute", "run_mapper", "run_combiner", "run_reducer", "_read_input")
_JAVA_KEYWORDS = ("hadoop_input_format", "hadoop_output_format", "partitioner", "libjars")
_STDIN_BLOCK_SIZE = 1 << 16


@contextlib.contextmanager
def translated(script: JobScript, job: Any, adapter_flags: AdapterFlags) -> Iterator[TranslatedJob]:
    """Yields the job in the engine's terms. mrjob's temporary files last until the block ends.

    mrjob's local runner is created only to merge the job's options. It never runs the job.
    """
    for number, step in enumerate(steps := job._steps_desc(), 1):
        if step["type"] != "streaming":
            raise ConfigError(f"step {number} is a {step['type']} step; unskew runs only MRStep")
    if not steps:
        raise ConfigError(f"{type(job).__name__} has no steps; give it a mapper or a reducer")
    if job.options.step_output_dir:
        raise ConfigError("--step-output-dir cannot be used: only the last step is written out")
    # Read the section of mrjob.conf that mrjob would use to run this command line on this machine.
    section = "inline" if job.options.runner in (None, "inline") else "local"
    job.options.runner = "local"
    if adapter_flags.is_quiet:
        log_to_null("mrjob")
    keywords = job._runner_kwargs() | dict.fromkeys(_JAVA_KEYWORDS)
    # The runner never reads its `stdin`, but without one it would fail on a closed standard input.
    keywords |= {"bootstrap_mrjob": False, "stdin": [b""]}
    try:
        runner = type("Runner", (LocalMRJobRunner,), {"alias": section})(**keywords)
    except (OSError, ValueError, TypeError, YAMLError) as error:
        raise ConfigError(f"mrjob refuses the job's options: {error}") from None
    try:
        yield _StepTranslator(script, job, runner, adapter_flags).translate()
    finally:
        runner._cleanup_local_tmp()


class _StepTranslator:
    def __init__(
        self, script: JobScript, job: Any, runner: Any, adapter_flags: AdapterFlags
    ) -> None:
        self._script, self._job, self._runner = script, job, runner
        self._adapter_flags = adapter_flags
        self._steps: list[dict[str, Any]] = runner._get_steps()
        self._is_raw = bool(self._steps[0].get("input_manifest"))
        self._has_processes = any(runner._opts[name] for name in _PROCESS_OPTIONS) or any(
            getattr(type(job), name) is not getattr(MRJob, name) for name in _PROCESS_METHODS
        )
        self._partitioner = _supported_class(
            job.partitioner(), [_KEY_FIELD_PARTITIONER, "HashPartitioner"]
        )
        _supported_class(job.hadoop_output_format(), ["TextOutputFormat"])
        if self._has_processes:
            runner._create_setup_wrapper_scripts()
        variables = {name: str(value) for name, value in runner._cmdenv().items()}
        files = embed_contents(self._files())
        self._config = StepConfig(
            "",
            Properties(),
            variables,
            files,
            os.getcwd(),
            adapter_flags.is_quiet,
            file_scheme="file://",
        )

    def _files(self) -> Iterator[ShippedFile]:
        folders = {archive: folder for folder, archive in self._runner._dir_to_archive_path.items()}
        for kind in "file", "archive":
            for name, path in self._runner._working_dir_mgr.name_to_path(kind).items():
                yield shipped_file(folders.get(path, path), kind == "archive")._replace(name=name)

    def translate(self) -> TranslatedJob:
        job_id, by_step = new_job_id(), list(map(self._properties, range(len(self._steps))))
        input_format = InputFormat.of(
            _supported_class(self._job.hadoop_input_format(), FORMATS), by_step[0], None
        )
        input_format = replace(input_format, universal_newlines=False)
        dataset = self._input(input_format, by_step[0])
        for number, (step, properties) in enumerate(zip(self._steps, by_step, strict=True)):
            config = self._config._replace(
                job=f"{job_id[:-4]}{number + 1:04}", properties=properties
            )
            dataset = self._with_step(
                dataset, number, step, config, None if number else input_format
            )
        options = settings.job_options(by_step, self._adapter_flags, 1, type(self._job).__name__)
        return TranslatedJob(dataset, WriteBlocks(settings.codec_of(by_step[-1])), options)

    def _input(self, input_format: InputFormat, properties: Properties) -> Dataset:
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
            whole_files = ReadFileTasks(list(map(whole, files)), input_format.text_format, None)
            inputs.append(
                Dataset(whole_files if self._is_raw else input_format.tasks(files, properties))
            )
        return Dataset.union(*inputs)

    def _with_step(
        self,
        dataset: Dataset,
        number: int,
        step: Mapping[str, Any],
        config: StepConfig,
        input_format: InputFormat | None,
    ) -> Dataset:
        properties = config.properties
        rules, placement = self._shuffle_rules(step, properties)
        layout = LineLayout(rules.key_end.separator, adds_separator=False)

        def chain(is_map: bool, filters: Sequence[Filter]) -> FilterChain:
            attempts = settings.most_attempts(properties, is_map, self._adapter_flags, 1)
            return FilterChain(config, is_map, filters, attempts, is_map and "combiner" in step)

        if "mapper" in step:
            filters = self._filters(number, "mapper", properties, input_format)
            if "combiner" in step:
                filters.append(
                    CombinerFilter(self._filters(number, "combiner", properties), rules, layout)
                )
            dataset = add_tasks(chain(True, filters), dataset)
        if "reducer" not in step:
            return dataset
        shuffle = LineShuffle("mrjob", rules, layout, placement)
        reducing = chain(False, self._filters(number, "reducer", properties))
        return add_tasks(reducing, Dataset(shuffle, dataset))

    def _filters(
        self,
        number: int,
        role: str,
        properties: Properties,
        input_format: InputFormat | None = None,
    ) -> list[Filter]:
        substep, is_raw = self._steps[number][role], input_format is not None and self._is_raw
        filters: list[Filter] = []
        if input_format is not None:
            filters.append(_manifest_line if is_raw else input_format)

        def command(role: str, words: Sequence[str], must_succeed: bool = True) -> CommandFilter:
            timeout_s = settings.timeout_s(properties, 0)
            return CommandFilter(role, words, timeout_s, must_succeed, universal_newlines=False)

        if substep["type"] == "command":
            return [*filters, command(role, shlex.split(substep["command"]))]
        if self._has_processes:
            return [*filters, command(role, self._runner._substep_args(number, role))]
        if pre_filter := substep.get("pre_filter"):
            filters.append(command("pre-filter", ["/bin/sh", "-c", pre_filter], must_succeed=False))
        reads_file = input_format is not None and not (
            pre_filter or input_format.delimiter or input_format.longest
        )
        arguments, is_inline = self._runner._mr_job_extra_args(), self._runner.alias == "inline"
        in_process = InProcessFilter(
            self._script, role, number, arguments, reads_file, is_raw, is_inline
        )
        return [*filters, in_process]

    def _properties(self, number: int) -> Properties:
        return Properties(self._runner._jobconf_for_step(number).items())

    def _shuffle_rules(
        self, step: Mapping[str, Any], properties: Properties
    ) -> tuple[KeyRules, FixedPlacement | None]:
        """Partitions as Hadoop does if the job configures that, or else by ranges as mrjob does."""
        jobconf = Properties(
            combine_jobconfs(self._runner._opts["jobconf"], step.get("jobconf")).items()
        )
        reducers = settings.reducers_of(jobconf) if settings.REDUCERS in jobconf else 0
        placement = FixedPlacement(reducers or None, self._adapter_flags.balance)
        sorts_values = bool(self._job.sort_values())
        if not self._partitioner and jobconf.keys().isdisjoint(
            [COMPARATOR, _KEY_FIELDS, _KEY_SEPARATOR]
        ):
            return KeyRules(sorts_values=sorts_values), placement if reducers else None
        key_end = KeyEnd(
            properties.separator(_KEY_SEPARATOR), properties.number(_KEY_FIELDS, 1, least=1)
        )
        partitioner = self._partitioner or (_KEY_FIELD_PARTITIONER if sorts_values else None)
        return key_rules(properties, key_end, partitioner), placement


class _StandardInput:
    """Yields standard input in blocks like a file's. It is read as the job is submitted."""

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        offset = 0
        while block := sys.stdin.buffer.read(_STDIN_BLOCK_SIZE) + sys.stdin.buffer.readline():
            yield offset, block
            offset += len(block)
            # The input has ended. A terminal would wait for a second Ctrl-D.
            if not block.endswith(b"\n"):
                break


def _manifest_line(blocks: Blocks, attempt: TaskAttempt) -> Blocks:
    """Yields the line by which mrjob tells a `mapper_raw` task which file to read."""
    yield b"0\t" + os.fsencode(raw_input(attempt)[0]) + b"\n"


def _supported_class(name: str | None, known: Sequence[str]) -> str | None:
    """Ignores an unknown Java class, as mrjob does locally, unless that would misread data."""
    if name is None or name.rpartition(".")[2] in known:
        return name
    if re.search("Sequence|Avro|Parquet|Orc", name):
        raise ConfigError(f"{name!r} is a binary format that unskew does not have")
    warn(f"{name!r} is ignored, as it is a Java class that unskew does not have")
    return None
