"""Hadoop's input formats: which files are read, how they are split, and what a mapper is given."""

import codecs
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, dropwhile, islice, pairwise

from unskew.adapters.hadoop.attempts import Blocks, TaskAttempt
from unskew.adapters.hadoop.key_rules import KeyEnd, LineLayout
from unskew.adapters.hadoop.lines import reformat_lines
from unskew.adapters.hadoop.properties import Properties, java_class, warn
from unskew.errors import ConfigError, InputError
from unskew.formats.splits import MOST_SPLITS, FileRange, divided, whole
from unskew.formats.text.lines import MAX_LINE_SIZE, TextFormat, line_blocks
from unskew.frozen import frozen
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
    """Splits at commas, except for those within braces."""
    depths = accumulate((letter == "{") - (letter == "}") for letter in text)
    commas = [at for at, depth in enumerate(depths) if depth <= 0 and text[at] == ","]
    parts = (text[start + 1 : stop] for start, stop in pairwise([-1, *commas, len(text)]))
    return [part for part in parts if part]


def hadoop_files(patterns: Sequence[str], properties: Properties) -> list[InputFile]:
    files: list[InputFile] = []
    for pattern in patterns:
        alternatives, found = _alternatives(pattern), []
        for alternative in alternatives:
            try:
                found += _direct_files(alternative, properties.is_set(_RECURSIVE))
            except NoInput:
                if len(alternatives) == 1:
                    raise
        if not found:
            raise InputError(f"no files match {locate(pattern)[1]!r}")
        files += dict.fromkeys(found)
    return files


def _alternatives(pattern: str) -> list[str]:
    """Expands the braces of a Hadoop glob, such as `{a,b}/*`, into plain globs."""
    pattern = re.sub(r"^file:(?=/[^/])", "", pattern).replace("[^", "[!")
    waiting, found = [pattern], []
    while waiting:
        if match := _BRACES.search(text := waiting.pop()):
            choices = reversed(match[1].split(","))
            waiting += (text[: match.start()] + choice + text[match.end() :] for choice in choices)
        else:
            found.append(text)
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


@frozen()
class InputFormat:
    """A map task's first filter, which turns blocks of a file into the mapper's input lines."""

    name: str
    key_end: KeyEnd
    layout: LineLayout | None  # None gives the mapper only the value
    delimiter: bytes
    longest: int  # records this long are skipped; 0 means no limit
    universal_newlines: bool = True

    @classmethod
    def of(cls, name: str | None, properties: Properties, gives_keys: bool | None) -> "InputFormat":
        name = java_class(name or FORMATS[0], "input format", FORMATS)
        if gives_keys is None:
            gives_keys = not properties.is_set("stream.map.input.ignoreKey", name == FORMATS[0])
        return cls(
            name,
            key_end=KeyEnd(properties.separator(KEY_VALUE_SEPARATOR)[:1]),
            layout=LineLayout(properties.text("stream.map.input.field.separator"))
            if gives_keys
            else None,
            delimiter=properties.text("textinputformat.record.delimiter", ""),
            longest=properties.number("mapreduce.input.linerecordreader.line.maxlength", 0),
        )

    @property
    def text_format(self) -> TextFormat:
        # Latin-1 passes every byte through unchanged, even those of a byte-order mark.
        return TextFormat("latin-1", universal_newlines=self.universal_newlines)

    def tasks(self, files: Sequence[InputFile], properties: Properties) -> ReadFileTasks:
        ranges, form = list(map(whole, files)), self.text_format
        if self.name == "NLineInputFormat":
            lines = properties.number("mapreduce.input.lineinputformat.linespermap", 1, least=1)
            by_lines = chain.from_iterable(_by_lines(file, form, lines) for file in files)
            ranges = list(islice(by_lines, MOST_SPLITS + 1))
            if len(ranges) > MOST_SPLITS:
                raise ConfigError(f"the input gives over {MOST_SPLITS:,} maps; raise linespermap")
        if self.delimiter or self.name == "NLineInputFormat":
            return ReadFileTasks(ranges, form, None)
        least = properties.number("mapreduce.input.fileinputformat.split.minsize", 1)
        if not (maps := properties.number("mapreduce.job.maps", 0, most=MOST_SPLITS)):
            return ReadFileTasks(ranges, form, max(least, _SMALLEST_SPLIT))
        size = max(1, least, min(sum(file.size for file in files) // maps, _BLOCK_SIZE))
        return ReadFileTasks(divided(ranges, size, form.can_seek), form, None)

    def __call__(self, blocks: Iterator[tuple[int, bytes]], attempt: TaskAttempt) -> Blocks:
        blocks = (_without_bom(offset, block, attempt) for offset, block in blocks)
        if self.delimiter:
            yield from map(self._lines_of, self._delimited(blocks))
            return
        is_plain = (self.layout is not None) == (self.name == "KeyValueTextInputFormat")
        for offset, block in blocks:
            attempt.block_offset = offset
            if not is_plain or self.longest:
                yield self._lines_of(self._records(offset, block))
            elif block:
                if self.universal_newlines and b"\r" in block:
                    block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                block = block if block.endswith(b"\n") else block + b"\n"
                yield (
                    block
                    if self.layout is None
                    else reformat_lines(block, self.key_end, self.layout)
                )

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
                offsets = list(
                    accumulate((len(record) + size for record in records), initial=start)
                )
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
                key, _, value = record.partition(self.key_end.separator)
            if self.layout is not None:
                value = (
                    key if self.layout.separator is None else key + self.layout.separator + value
                )
            lines.append(value + b"\n")
        return b"".join(lines)


def _without_bom(offset: int, block: bytes, attempt: TaskAttempt) -> tuple[int, bytes]:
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
