"""Translates a Hadoop Streaming command line into a job of the engine."""

import getpass
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace

from unskew.adapters.hadoop import aggregate, settings
from unskew.adapters.hadoop.attempts import (
    Blocks,
    Filter,
    FilterChain,
    StepConfig,
    TaskAttempt,
    hadoop_uri,
    new_job_id,
)
from unskew.adapters.hadoop.command_line import CommandLine
from unskew.adapters.hadoop.commands import CommandFilter, command_words
from unskew.adapters.hadoop.distributed_cache import embed_contents
from unskew.adapters.hadoop.inputs import InputFormat, hadoop_files
from unskew.adapters.hadoop.key_rules import (
    WHOLE_LINE,
    KeyEnd,
    KeyFieldSpec,
    KeyRules,
    LineLayout,
    key_rules,
)
from unskew.adapters.hadoop.lines import reformat_lines
from unskew.adapters.hadoop.properties import Properties, java_class
from unskew.adapters.hadoop.settings import AdapterFlags, TranslatedJob, add_tasks
from unskew.adapters.hadoop.shuffle import CombinerFilter, LineShuffle
from unskew.api.dataset import Dataset
from unskew.errors import ConfigError
from unskew.frozen import frozen
from unskew.operators.shuffle_spec import FixedPlacement
from unskew.operators.writes import WriteBlocks

_JAVA_CLASS = re.compile(r"(?:[a-z_]\w*\.)+[A-Z]\w*[a-z][\w$]*")
_IDENTITIES = {"mapper": "IdentityMapper", "combiner": "IdentityReducer"}
_HADOOPS_ATTEMPTS, _HADOOPS_TIMEOUT_S = 4, 600
# No program could start with a variable of over 128 KB.
_LONGEST_INPUT_LIST = 20_000


@frozen()
class ReformatFilter:
    """Divides each line into its key and value, and writes them in another layout."""

    key_end: KeyEnd
    layout: LineLayout

    def __call__(self, blocks: Blocks, attempt: TaskAttempt) -> Blocks:
        return (reformat_lines(block, self.key_end, self.layout) for block in blocks if block)


def _properties_of_the_caller(line: CommandLine) -> list[tuple[str, str]]:
    inputs = ",".join(hadoop_uri(path, os.getcwd()).replace(",", "\\,") for path in line.inputs)
    output = hadoop_uri(line.flags["output"], os.getcwd())
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return [
        ("mapreduce.job.user.name", user),
        ("mapreduce.input.fileinputformat.inputdir", inputs[:_LONGEST_INPUT_LIST]),
        ("mapreduce.output.fileoutputformat.outputdir", output),
    ]


class StreamingJob:
    def __init__(self, line: CommandLine, adapter_flags: AdapterFlags) -> None:
        self._line, self._flags, self._adapter_flags = line, line.flags, adapter_flags
        settings_and_paths = [*line.properties.items(), *_properties_of_the_caller(line)]
        self._properties = properties = Properties(settings_and_paths).expanded()
        if self._flags.get("reducer") == "NONE":
            properties[settings.REDUCERS] = "0"
        self._reducers = settings.reducers_of(properties)
        properties[settings.REDUCERS] = str(self._reducers)
        self._refuse_other_formats()
        self._local_names: list[str] = []
        self._config = StepConfig(
            new_job_id(),
            properties,
            line.variables,
            embed_contents(line.files),
            os.getcwd(),
            adapter_flags.is_quiet,
            self._local_names,
        )

    def translate(self) -> TranslatedJob:
        properties, mapper = self._properties, self._command("mapper")
        input_format = InputFormat.of(
            self._flags.get("inputformat"), properties, None if mapper else True
        )
        filters, key_end = self._map_filters(input_format, mapper)
        if self._reducers:
            rules = key_rules(properties, key_end, self._flags.get("partitioner"))
            if mapper is None and input_format.name != "KeyValueTextInputFormat":
                # The keys are byte offsets, which Hadoop sorts as numbers.
                rules = rules._replace(
                    order_specs=rules.order_specs or (KeyFieldSpec(is_numeric=True),)
                )
            map_chain, shuffle, reduce_chain = self._chains_and_shuffle(filters, rules)
        else:
            filters.append(ReformatFilter(key_end, self._output_layout(key_end)))
            map_chain = self._chain(True, filters)
        codec = settings.codec_of(properties)
        tasks = input_format.tasks(hadoop_files(self._line.inputs, properties), properties)
        dataset = add_tasks(map_chain, Dataset(tasks))
        if self._reducers:
            dataset = add_tasks(reduce_chain, Dataset(shuffle, dataset))
        options = settings.job_options(
            [properties], self._adapter_flags, _HADOOPS_ATTEMPTS, "streaming"
        )
        return TranslatedJob(dataset, WriteBlocks(codec, self._line.is_lazy), options)

    def _map_filters(
        self, input_format: InputFormat, mapper: CommandFilter | None
    ) -> tuple[list[Filter], KeyEnd]:
        """Returns the filters up to the mapper, and where the key ends in their output."""
        if mapper is None:
            key_end = (
                input_format.key_end if input_format.name == "KeyValueTextInputFormat" else KeyEnd()
            )
            return [replace(input_format, layout=LineLayout(key_end.separator))], key_end
        key_end = self._key_end("map")
        if input_format.layout is not None and self._is_key_only("map.input"):
            input_format = replace(input_format, layout=LineLayout(None))
        return [input_format, mapper], key_end

    def _chains_and_shuffle(
        self, filters: list[Filter], rules: KeyRules
    ) -> tuple[FilterChain, LineShuffle, FilterChain]:
        key_end, combiner, reducer = self._key_end("reduce"), self._command("combiner"), None
        layout = LineLayout(self._properties.text("stream.reduce.input.field.separator"))
        layout = LineLayout(None) if self._is_key_only("reduce.input") else layout
        combine_filter: Filter | None = combiner
        reduce_filters: list[Filter] = []
        if self._flags.get("reducer", "").lower() == "aggregate":
            key_end, layout = KeyEnd(aggregate.SEPARATOR), LineLayout(aggregate.SEPARATOR)
            combine_filter = aggregate.AggregateReducer(False, aggregate.SEPARATOR)
            reduce_filters = [
                aggregate.AggregateReducer(True, self._output_layout(key_end).separator or b"")
            ]
        elif reducer := self._command("reducer"):
            reducer = replace(reducer, prints_without_input=False)
            reduce_filters = [reducer, ReformatFilter(key_end, self._output_layout(key_end))]
        shuffle_rules = rules
        if combine_filter is not None:
            filters = [*filters, CombinerFilter([combine_filter], rules, layout)]
            if reducer and layout.separator and key_end != rules.key_end:
                # The reducer's key end decides what the reducer is given, but shuffling by it would
                # separate the lines of one key. Hadoop leaves a combiner's lines in their
                # partition, so they are partitioned by the mapper's key again.
                filters.append(
                    ReformatFilter(key_end, LineLayout(None) if key_end is WHOLE_LINE else layout)
                )
                separator, fields = rules.key_end
                key_end = KeyEnd(layout.separator, fields if separator == layout.separator else 1)
                layout = layout._replace(adds_separator=False)
            shuffle_rules = rules._replace(key_end=key_end)
        placement = FixedPlacement(self._reducers, self._adapter_flags.balance)
        layout = layout if reduce_filters else self._output_layout(shuffle_rules.key_end)
        shuffle = LineShuffle("streaming", shuffle_rules, layout, placement)
        return self._chain(True, filters), shuffle, self._chain(False, reduce_filters)

    def _chain(self, is_map: bool, filters: Sequence[Filter]) -> FilterChain:
        attempts = settings.most_attempts(
            self._properties, is_map, self._adapter_flags, _HADOOPS_ATTEMPTS
        )
        combines = any(isinstance(each, CombinerFilter) for each in filters)
        return FilterChain(self._config, is_map, filters, attempts, combines)

    def _command(self, role: str) -> CommandFilter | None:
        """Returns None if the role has no command, so that records pass through unchanged."""
        if (text := self._flags.get(role)) is None:
            return None
        if not (words := command_words(text)):
            raise ConfigError(f"-{role} is empty; give a command")
        names = {file.path: file.name for file in self._line.files}
        is_program = words[0] in names.values() or os.path.exists(text) or shutil.which(text)
        if _JAVA_CLASS.fullmatch(text) and not is_program:
            java_class(text, role, [_IDENTITIES.get(role, "IdentityReducer")])
            return None
        if "/" in words[0]:
            words[0] = names.get(os.path.abspath(words[0]), words[0])
        if words[0].startswith("../"):
            words[0] = os.path.abspath(words[0])
        self._local_names += _files_named_in(words)
        return CommandFilter(
            role,
            words,
            settings.timeout_s(self._properties, _HADOOPS_TIMEOUT_S),
            self._properties.is_set("stream.non.zero.exit.is.failure", True),
        )

    def _key_end(self, phase: str) -> KeyEnd:
        if self._is_key_only(f"{phase}.output"):
            return WHOLE_LINE
        return KeyEnd(
            self._properties.separator(f"stream.{phase}.output.field.separator"),
            self._properties.number(f"stream.num.{phase}.output.key.fields", 1, least=1),
        )

    def _output_layout(self, key_end: KeyEnd) -> LineLayout:
        separator = self._properties.text("mapreduce.output.textoutputformat.separator")
        return LineLayout(None if key_end is WHOLE_LINE else separator)

    def _io(self, stream: str) -> str:
        return self._flags.get("io", self._properties.get(f"stream.{stream}", "text")).lower()

    def _is_key_only(self, stream: str) -> bool:
        return self._io(stream) == "keyonlytext"

    def _refuse_other_formats(self) -> None:
        for stream in "map.input", "map.output", "reduce.input", "reduce.output":
            if (name := self._io(stream)) in ("rawbytes", "typedbytes"):
                raise ConfigError(f"unskew does not have the binary format {name}; it has text")
        if reader := self._flags.get("inputreader"):
            name = reader.partition(",")[0]
            raise ConfigError(
                f"the input reader {name!r} is a Java class that unskew does not have"
            )
        java_class(
            self._flags.get("outputformat", "TextOutputFormat"),
            "output format",
            ["TextOutputFormat"],
        )


def _files_named_in(words: Sequence[str]) -> list[str]:
    """As in Hadoop's local mode, a command may name files of this folder without shipping them."""
    paths = {os.path.normpath(path) for word in words for path in (word, *word.split())}
    return sorted(
        path.partition("/")[0]
        for path in paths
        if not path.startswith(("/", "..")) and os.path.isfile(path)
    )
