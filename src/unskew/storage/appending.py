"""Which parts an output keeps when a job adds to it, and what the new ones are named.

A name is never given to other rows later, so a reader that a replacement overtakes finds its part
gone. The rules are the same on a disk and on an object store.
"""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from posixpath import basename, dirname, join
from typing import TYPE_CHECKING, NamedTuple

from unskew.errors import OutputError
from unskew.lazy import LazyModule
from unskew.storage.compression import CODEC_OF, decompressed
from unskew.storage.input_files import InputFile, open_input
from unskew.storage.output import Output, Seen
from unskew.storage.parts import NULL_NAME, OutputFile

if TYPE_CHECKING:
    from urllib import parse
else:
    # Every job loads this module, and only one with a `mode` needs that one.
    parse = LazyModule("urllib.parse")

# By their paths inside the output.
Parts = Mapping[str, InputFile]
_Partition = tuple[str | None, ...]
_FORMATS = {".csv": "CSV", ".jsonl": "JSON Lines", ".parquet": "Parquet"}
_HEAD_SIZE = 1 << 18


def head_of(part: InputFile, lines: int) -> bytes:
    """The start of a part of text, unpacked, with at least so many whole lines if it has them."""
    head, count = [], 0
    with open_input(part) as file:
        chunks: Iterator[bytes] = iter(partial(file.read, _HEAD_SIZE), b"")
        if codec := CODEC_OF.get(part.name.rpartition(".")[2]):
            chunks = decompressed(file, part.name, codec, _HEAD_SIZE)
        while count < lines and (chunk := next(chunks, b"")):
            head.append(chunk)
            count += chunk.count(b"\n")
    return b"".join(head)


def has_lines(parts: Parts) -> bool:
    return any(part.size and head_of(part, lines=1) for part in parts.values())


class Addition(NamedTuple):
    """What a job knows of its new parts, beyond their names."""

    has_records: bool = True
    # Raises unless the new rows fit the old parts, and tells whether those have any rows.
    compare: Callable[[Parts], bool] = has_lines
    # It goes into the parts' names, and they replace the old ones that have it.
    tag: str = ""


class Merge(NamedTuple):
    kept: list[str]
    added: list[OutputFile]


class AppendedOutput(Output):
    """One that a job writes with a `mode`."""

    mode: str
    _parts_at_start: Parts
    _missed_by_caches: frozenset[str] = frozenset()

    @abstractmethod
    def inspected(self, look: Callable[[Parts], Seen]) -> Seen:
        """Shows `look` the parts of one version of the output. A missing output has none."""

    @abstractmethod
    def prepare_addition(
        self, staging: str, files: Sequence[OutputFile], report: str, addition: Addition
    ) -> None:
        """If another job publishes before this one does, `publish` adds to that job's output."""

    def prepare(self, staging: str, files: Sequence[OutputFile], report: str) -> None:
        self.prepare_addition(staging, files, report, Addition())

    def note_cached(self, paths: Collection[str]) -> None:
        """The job reads a cache of these files. It has not seen the parts that came beside them."""
        folders, parts = set(map(dirname, paths)), self._parts_at_start.items()
        self._missed_by_caches |= {
            name for name, part in parts if dirname(part.path) in folders and part.path not in paths
        }

    def receipts(self) -> list[str]:
        """Once it is prepared: by these, a later run can tell whether this job was published."""
        return []

    def has_any(self, receipts: Sequence[str]) -> bool:
        return False

    def _begin(self, mode: str) -> None:
        self.mode = mode
        self._parts_at_start = self.inspected(dict) if mode == "replace_partitions" else {}

    def _merged(self, old: Parts, files: Sequence[OutputFile], addition: Addition) -> Merge:
        for file in files[:1]:
            require_same_format(self.path, old, file.name)
        # The empty part of an output with no rows stays only as long as there are none.
        has_rows = addition.compare(old)
        kept = list(old) if has_rows or not addition.has_records else []
        if addition.tag:
            kept = [name for name in kept if addition.tag not in name]
        if not addition.has_records:
            return Merge(kept, [] if kept else _renamed(files, old, ""))
        require_same_partitioning(self.path, kept, partition_columns(files[0].name))
        if self.mode == "replace_partitions":
            replaced = {_partition(file.name) for file in files}
            self._require_unchanged({n: old[n] for n in kept if _partition(n) in replaced})
            kept = [name for name in kept if _partition(name) not in replaced]
            if _format(files[0].name) == "CSV":
                self._require_no_ambiguous_partition(kept, replaced)
        return Merge(kept, _renamed(files, old, addition.tag))

    def _require_no_ambiguous_partition(
        self, kept: Iterable[str], replaced: Iterable[_Partition]
    ) -> None:
        """CSV is read with nulls for empty text, so a job that rewrites it would double those."""
        blanked = {tuple(value or None for value in values) for values in replaced}
        for name in kept:
            if tuple(value or None for value in _partition(name)) in blanked:
                raise OutputError(
                    f"{join(self.path, dirname(name))!r} would stay beside a partition that CSV "
                    "cannot tell from it, as one has empty text where the other has null; give "
                    "the job's rows the same value as that folder, or write to a new table"
                )

    def _require_unchanged(self, replaced: Parts) -> None:
        for name, part in replaced.items():
            if name in self._missed_by_caches:
                raise OutputError(
                    f"the job reads a cache of {join(self.path, dirname(name))!r} that lacks the "
                    "rows written there since, so nothing was replaced; read the table anew"
                )
            if part != self._parts_at_start.get(name):
                raise OutputError(
                    f"another job wrote {join(self.path, dirname(name))!r} while this one ran, so "
                    "nothing was replaced; run the job again to replace those rows too"
                )


def require_same_format(output: str, old: Iterable[str], new_name: str) -> None:
    for other in {_format(name) for name in old} - {_format(new_name)}:
        raise OutputError(
            f"the output {output!r} holds {other}, and the job writes {_format(new_name)}; "
            "use the same writer, or choose another path"
        )


def require_same_partitioning(output: str, old: Iterable[str], columns: Sequence[str]) -> None:
    def shown(names: Sequence[str]) -> str:
        return f"partition_by={list(names)!r}" if names else "no partition_by"

    for other in set(map(partition_columns, old)) - {tuple(columns)}:
        raise OutputError(
            f"the output {output!r} was written with {shown(other)}, and the job has "
            f"{shown(columns)}; give the same, or choose another path"
        )


def partition_columns(name: str) -> tuple[str, ...]:
    return tuple(parse.unquote(folder.partition("=")[0]) for folder in name.split("/")[:-1])


def _format(name: str) -> str:
    return next((shown for suffix, shown in _FORMATS.items() if suffix in basename(name)), "text")


def _partition(name: str) -> _Partition:
    """A part's values. Where a file system ignores case, one may be spelled in two ways."""
    values = (folder.partition("=")[2] for folder in name.split("/")[:-1])
    return tuple(None if value == NULL_NAME else parse.unquote(value) for value in values)


def _renamed(files: Sequence[OutputFile], old: Iterable[str], tag: str) -> list[OutputFile]:
    """So that each sorts after the old parts of its folder."""
    last = {_partition(name): name for name in sorted(old)}
    by_folder: dict[str, list[OutputFile]] = defaultdict(list)
    for file in files:
        by_folder[dirname(file.name)].append(file)
    renamed = []
    for group in by_folder.values():
        before = last.get(_partition(group[0].name))
        numbers = _numbers_after(before and _split(before)[0], len(group))
        for file, number in zip(group, numbers, strict=True):
            name = f"part-{number}{tag}{_split(file.name)[1]}"
            renamed.append(OutputFile(join(dirname(before or file.name), name), file.sources))
    return renamed


def _split(name: str) -> tuple[str, str]:
    """A part's number, and what follows it."""
    match = re.fullmatch(r"part-(\d+)(.*)", basename(name))
    assert match is not None
    return match[1], match[2]


def _numbers_after(last: str | None, count: int) -> list[str]:
    """As text, 100000 comes before 99999. So when the digits run out, 9999900000 is next."""
    if last is not None and len(str(int(last) + count)) <= len(last):
        return [f"{int(last) + 1 + number:0{len(last)}}" for number in range(count)]
    width = max(5, len(str(count - 1)))
    return [f"{last or ''}{number:0{width}}" for number in range(count)]
