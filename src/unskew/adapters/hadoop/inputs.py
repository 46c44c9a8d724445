"""Hadoop's input formats: which files are read, how they are split, and what a mapper is given."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, dropwhile, islice, pairwise

from unskew.adapters.hadoop.attempts import Blocks, TaskAttempt
from unskew.adapters.hadoop.key_rules import Joint, KeyEnd
from unskew.adapters.hadoop.lines import rejoined
from unskew.adapters.hadoop.properties import Properties, java_class, warn
from unskew.errors import ConfigError, InputError
from unskew.formats.splits import MOST_SPLITS, FileRange, divided, whole
from unskew.formats.text.lines import MAX_LINE_SIZE, TextFormat, line_blocks
from unskew.operators.reads import ReadFileTasks
from unskew.storage.compression import UNSEEN, codec_in
from unskew.storage.input_files import InputFile, NoInput, is_glob, open_input
from unskew.storage.listing import list_files
from unskew.storage.locations import locate

FORMATS = ("TextInputFormat", "KeyValueTextInputFormat", "NLineInputFormat")
KEY_VALUE_SEPARATOR = "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
_RECURSIVE = "mapreduce.input.fileinputformat.input.dir.recursive"
_BLOCK_SIZE = 128 << 20
# Below this, starting another process costs more than it gains.
_SMALLEST_SPLIT = 64 << 10
_MOST_ALTERNATIVES = 10_000
_BRACES = re.compile(r"\{([^{}]*)\}")


def comma_list(text: str) -> list[str]:
    """A comma within braces does not separate."""
    depths = accumulate((letter == "{") - (letter == "}") for letter in text)
    commas = [at for at, depth in enumerate(depths) if depth <= 0 and text[at] == ","]
    parts = (text[start + 1 : stop] for start, stop in pairwise([-1, *commas, len(text)]))
    return [part for part in parts if part]


def hadoop_files(patterns: Sequence[str], properties: Properties) -> list[InputFile]:
    files: list[InputFile] = []
    for pattern in patterns:
        alternatives, found = _alternatives(pattern), []
        for own in alternatives:
            try:
                found += _direct_files(own, properties.is_set(_RECURSIVE))
            except NoInput:
                if len(alternatives) == 1:
                    raise
        if not found:
            raise InputError(f"no files match {locate(pattern)[1]!r}")
        files += dict.fromkeys(found)
    return files


def _alternatives(pattern: str) -> list[str]:
    pattern = re.sub(r"^file:(?=/[^/])", "", pattern).replace("[^", "[!")
    waiting, found = [pattern], []
    while waiting:
        if match := _BRACES.search(own := waiting.pop()):
            choices = reversed(match[1].split(","))
            waiting += (own[: match.start()] + choice + own[match.end() :] for choice in choices)
        else:
            found.append(own)
        if len(found) > _MOST_ALTERNATIVES:
            raise ConfigError(f"an input's braces give over {_MOST_ALTERNATIVES:,} paths; use *")
    return list(dict.fromkeys(found))


def _direct_files(pattern: str, is_recursive: bool) -> list[InputFile]:
    files, steps = list_files([pattern]), locate(pattern)[1].rstrip("/").split("/")
    deepest = len(list(dropwhile(lambda step: not is_glob(step), steps)))
    for file in files:
        if file.depth > deepest and not is_recursive:
            raise InputError(
                f"the input holds a folder, in which is {file.name!r}; read folders within folders "
                f"with -D {_RECURSIVE}=true"
            )
    return files


@dataclass(frozen=True)
class InputFormat:
    """A mapper's first stage: from blocks with their offsets to the lines that it is given."""

    name: str
    key_cut: KeyEnd
    joint: Joint | None  # None gives the value alone
    delimiter: bytes
    longest: int  # 0 is no limit
    universal_newlines: bool = True

    @classmethod
    def of(cls, name: str | None, properties: Properties, gives_keys: bool | None) -> "InputFormat":
        name = java_class(name or FORMATS[0], "input format", FORMATS)
        if gives_keys is None:
            gives_keys = not properties.is_set("stream.map.input.ignoreKey", name == FORMATS[0])
        return cls(
            name,
            key_cut=KeyEnd(properties.separator(KEY_VALUE_SEPARATOR)[:1]),
            joint=Joint(properties.text("stream.map.input.field.separator"))
            if gives_keys
            else None,
            delimiter=properties.text("textinputformat.record.delimiter", ""),
            longest=properties.number("mapreduce.input.linerecordreader.line.maxlength", 0),
        )

    @property
    def text_format(self) -> TextFormat:
        # Under this encoding every byte is itself, a byte-order mark's too.
        return TextFormat("latin-1", universal_newlines=self.universal_newlines)

    def tasks(self, files: Sequence[InputFile], properties: Properties) -> ReadFileTasks:
        pieces, form = list(map(whole, files)), self.text_format
        if self.name == "NLineInputFormat":
            lines = properties.number("mapreduce.input.lineinputformat.linespermap", 1, least=1)
            own = chain.from_iterable(_by_lines(file, form, lines) for file in files)
            pieces = list(islice(own, MOST_SPLITS + 1))
            if len(pieces) > MOST_SPLITS:
                raise ConfigError(f"the input gives over {MOST_SPLITS:,} maps; raise linespermap")
        if self.delimiter or self.name == "NLineInputFormat":
            return ReadFileTasks(pieces, form, None)
        least = properties.number("mapreduce.input.fileinputformat.split.minsize", 1)
        if not (maps := properties.number("mapreduce.job.maps", 0, most=MOST_SPLITS)):
            return ReadFileTasks(pieces, form, max(least, _SMALLEST_SPLIT))
        size = max(1, least, min(sum(file.size for file in files) // maps, _BLOCK_SIZE))
        return ReadFileTasks(divided(pieces, size, form.can_seek), form, None)

    def __call__(self, blocks: Iterator[tuple[int, bytes]], attempt: TaskAttempt) -> Blocks:
        blocks = (_unmarked(offset, block, attempt) for offset, block in blocks)
        if self.delimiter:
            yield from map(self._lines_of, self._delimited(blocks))
            return
        is_plain = (self.joint is not None) == (self.name == "KeyValueTextInputFormat")
        for offset, block in blocks:
            attempt.block_offset = offset
            if not is_plain or self.longest:
                yield self._lines_of(self._records(offset, block))
            elif block:
                if self.universal_newlines and b"\r" in block:
                    block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                block = block if block.endswith(b"\n") else block + b"\n"
                yield block if self.joint is None else rejoined(block, self.key_cut, self.joint)

    def _records(self, offset: int, block: bytes) -> list[tuple[int, bytes]]:
        ended = block.splitlines(keepends=True)
        offsets = accumulate(map(len, ended), initial=offset)
        return list(zip(offsets, block.splitlines(), strict=False))

    def _delimited(self, blocks: Iterator[tuple[int, bytes]]) -> Iterator[list[tuple[int, bytes]]]:
        held, start, size = bytearray(), 0, len(self.delimiter)
        for offset, block in blocks:
            searched, start = max(0, len(held) - size), offset - len(held)
            held += block
            if held.find(self.delimiter, searched) >= 0:
                *records, rest = bytes(held).split(self.delimiter)
                offsets = list(accumulate((len(own) + size for own in records), initial=start))
                held, start = bytearray(rest), offsets[-1]
                yield list(zip(offsets, records, strict=False))
            if len(held) > MAX_LINE_SIZE:
                raise InputError(
                    f"a record is longer than the limit of {MAX_LINE_SIZE >> 20} MB; "
                    f"is {self.delimiter!r} the right textinputformat.record.delimiter?"
                )
        if held:
            yield [(start, bytes(held))]

    def _lines_of(self, records: list[tuple[int, bytes]]) -> bytes:
        lines = []
        for offset, record in records:
            if self.longest and len(record) >= self.longest:
                continue
            key, value = b"%d" % offset, record
            if self.name == "KeyValueTextInputFormat":
                key, _, value = record.partition(self.key_cut.separator)
            if self.joint is not None:
                value = key if self.joint.separator is None else key + self.joint.separator + value
            lines.append(value + b"\n")
        return b"".join(lines)


def _unmarked(offset: int, block: bytes, attempt: TaskAttempt) -> tuple[int, bytes]:
    if not offset and block.startswith(codecs.BOM_UTF8):
        return len(codecs.BOM_UTF8), block[len(codecs.BOM_UTF8) :]
    if not offset and block[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) and b"\0" in block:
        warn(f"the input of {attempt} looks like UTF-16, but its bytes are passed on as they are")
    return offset, block


def _by_lines(file: InputFile, form: TextFormat, lines: int) -> Iterator[FileRange]:
    if file.codec == UNSEEN:
        with open_input(file) as opened:
            file = file._replace(codec=codec_in(opened, file.name))
    if file.codec is not None:
        raise InputError(f"NLineInputFormat cannot divide {file.name!r}, which is compressed")
    starts = chain.from_iterable(
        islice(accumulate(map(len, ended), initial=offset), len(ended))
        for offset, block in line_blocks(whole(file), form)
        if (ended := block.splitlines(keepends=True))
    )
    for start, stop in pairwise(chain(islice(starts, 0, None, lines), [file.size])):
        yield FileRange(file, start, stop)
