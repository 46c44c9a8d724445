"""A Hadoop Streaming command line as a job of the engine."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace

from unskew.adapters.hadoop import aggregate, settings
from unskew.adapters.hadoop.attempts import Blocks, Chain, Filter, Setup, TaskAttempt, new_job_id
from unskew.adapters.hadoop.command_line import CommandLine
from unskew.adapters.hadoop.commands import Command, command_words
from unskew.adapters.hadoop.inputs import InputFormat, hadoop_files
from unskew.adapters.hadoop.key_rules import WHOLE_LINE, Joint, KeyEnd, KeyRules, Spec, key_rules
from unskew.adapters.hadoop.lines import rejoined
from unskew.adapters.hadoop.properties import Properties, java_class
from unskew.adapters.hadoop.settings import Adapted, Wishes, through_tasks
from unskew.adapters.hadoop.shipping import packed
from unskew.adapters.hadoop.shuffling import Combining, LineShuffle
from unskew.api.dataset import Dataset
from unskew.errors import ConfigError
from unskew.operators.base import FixedPlacement
from unskew.operators.writes import WriteBlocks

_JAVA_CLASS = re.compile(r"(?:[a-z_]\w*\.)+[A-Z]\w*[a-z][\w$]*")
_IDENTITIES = {"mapper": "IdentityMapper", "combiner": "IdentityReducer"}
_HADOOPS_ATTEMPTS, _HADOOPS_TIMEOUT_S = 4, 600


@dataclass(frozen=True)
class Rejoin:
    cut: KeyEnd
    joint: Joint

    def __call__(self, blocks: Blocks, attempt: TaskAttempt) -> Blocks:
        return (rejoined(block, self.cut, self.joint) for block in blocks if block)


class StreamingJob:
    def __init__(self, line: CommandLine, wishes: Wishes) -> None:
        self._line, self._flags, self._wishes = line, line.flags, wishes
        self._properties = properties = Properties(line.properties.items())
        if self._flags.get("reducer") == "NONE":
            properties[settings.REDUCERS] = "0"
        self._reducers = settings.reducers_of(properties)
        properties[settings.REDUCERS] = str(self._reducers)
        self._refuse_other_formats()
        self._borrowed: list[str] = []
        self._setup = Setup(
            new_job_id(),
            properties,
            line.variables,
            packed(line.files),
            os.getcwd(),
            wishes.is_quiet,
            self._borrowed,
        )

    def adapted(self) -> Adapted:
        properties, mapper = self._properties, self._command("mapper")
        form = InputFormat.of(self._flags.get("inputformat"), properties, None if mapper else True)
        if mapper is None:
            cut, stages = KeyEnd(), list[Filter]([replace(form, joint=Joint())])
            if form.name == "KeyValueTextInputFormat":
                cut = form.key_cut
                stages = [replace(form, joint=Joint(cut.separator))]
        else:
            cut = self._cut("map")
            is_key_only = form.joint is not None and self._is_key_only("map.input")
            stages = [replace(form, joint=Joint(None)) if is_key_only else form, mapper]
        if self._reducers:
            rules = key_rules(properties, cut, self._flags.get("partitioner"))
            if mapper is None and form.name != "KeyValueTextInputFormat":  # offsets are numbers
                rules = rules._replace(order_specs=rules.order_specs or (Spec(is_numeric=True),))
            mapping, shuffle, reducing = self._shuffling(stages, rules)
        else:
            mapping = self._chain(True, [*stages, Rejoin(cut, self._output_joint(cut))])
        codec = settings.codec_of(properties)
        tasks = form.tasks(hadoop_files(self._line.inputs, properties), properties)
        dataset = through_tasks(mapping, Dataset(tasks))
        if self._reducers:
            dataset = through_tasks(reducing, Dataset(shuffle, dataset))
        options = settings.job_options([properties], self._wishes, _HADOOPS_ATTEMPTS, "streaming")
        return Adapted(dataset, WriteBlocks(codec, self._line.is_lazy), options)

    def _shuffling(self, stages: list[Filter], rules: KeyRules) -> tuple[Chain, LineShuffle, Chain]:
        cut, combiner, reducer = self._cut("reduce"), self._command("combiner"), None
        joint = Joint(self._properties.text("stream.reduce.input.field.separator"))
        joint = Joint(None) if self._is_key_only("reduce.input") else joint
        combining: Filter | None = combiner
        reducing: list[Filter] = []
        if self._flags.get("reducer", "").lower() == "aggregate":
            cut, joint = KeyEnd(aggregate.SEPARATOR), Joint(aggregate.SEPARATOR)
            combining = aggregate.AggregateReducer(False, aggregate.SEPARATOR)
            reducing = [aggregate.AggregateReducer(True, self._output_joint(cut).separator or b"")]
        elif reducer := self._command("reducer"):
            reducer = replace(reducer, prints_without_input=False)
            reducing = [reducer, Rejoin(cut, self._output_joint(cut))]
        shuffled = rules
        if combining is not None:
            stages = [*stages, Combining([combining], rules, joint)]
            if reducer and joint.separator and cut != rules.cut:
                # The reducer's cut says what it is given, but would part the lines of a key. As
                # Hadoop leaves them where they were, they are placed by the mapper's key again.
                stages.append(Rejoin(cut, Joint(None) if cut is WHOLE_LINE else joint))
                fields = rules.cut.key_fields if rules.cut.separator == joint.separator else 1
                cut, joint = KeyEnd(joint.separator, fields), joint._replace(adds_separator=False)
            shuffled = rules._replace(cut=cut)
        placement = FixedPlacement(self._reducers, self._wishes.balances)
        joint = joint if reducing else self._output_joint(shuffled.cut)
        shuffle = LineShuffle("streaming", shuffled, joint, placement)
        return self._chain(True, stages), shuffle, self._chain(False, reducing)

    def _chain(self, is_map: bool, stages: Sequence[Filter]) -> Chain:
        attempts = settings.most_attempts(self._properties, is_map, self._wishes, _HADOOPS_ATTEMPTS)
        combines = any(isinstance(stage, Combining) for stage in stages)
        return Chain(self._setup, is_map, stages, attempts, combines)

    def _command(self, role: str) -> Command | None:
        """None passes records on as they are."""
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
        self._borrowed += _local_names(words)
        return Command(
            role,
            words,
            settings.timeout_s(self._properties, _HADOOPS_TIMEOUT_S),
            self._properties.is_set("stream.non.zero.exit.is.failure", True),
        )

    def _cut(self, phase: str) -> KeyEnd:
        if self._is_key_only(f"{phase}.output"):
            return WHOLE_LINE
        return KeyEnd(
            self._properties.separator(f"stream.{phase}.output.field.separator"),
            self._properties.number(f"stream.num.{phase}.output.key.fields", 1, least=1),
        )

    def _output_joint(self, cut: KeyEnd) -> Joint:
        separator = self._properties.text("mapreduce.output.textoutputformat.separator")
        return Joint(None if cut is WHOLE_LINE else separator)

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


def _local_names(words: Sequence[str]) -> list[str]:
    """As in Hadoop's local mode, a command may name files of this folder without shipping them."""
    paths = {os.path.normpath(path) for word in words for path in (word, *word.split())}
    return sorted(
        path.partition("/")[0]
        for path in paths
        if not path.startswith(("/", "..")) and os.path.isfile(path)
    )
