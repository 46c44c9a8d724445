"""A job's rejects: kept in scratch by attempt, judged by step, and written out at the end.

Tasks send them in blocks while they run. They count only if their attempt commits.
"""

import json
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import IO, Any

from unskew.errors import InputError, UserCodeError, storage_errors
from unskew.formats.text.lines import LineCounter, TextFormat
from unskew.operators.fault_tolerance import FIRST_JUDGED, RejectBlock, Tally, add_tallies
from unskew.operators.guards.rejections import reject_line
from unskew.operators.reads import ReadFiles
from unskew.reporting.wording import counted
from unskew.storage.input_files import InputFile

_PLACES = "key", "path", "line", "record"


class Rejects:
    def __init__(self, folder: str, most: int | float, inputs: Sequence[InputFile]) -> None:
        self._folder, self._most = folder, most
        # Those that tasks have found: what is wrong with each, by its name.
        self.bad_files: dict[str, str] = {}
        self._rejected_files: set[str] = set()
        self._inputs = {file.path: file for file in inputs}

    def path_of(self, attempt: int) -> str:
        return f"{self._folder}/rejects-{attempt}"

    def add(self, block: RejectBlock) -> None:
        with storage_errors(path := self.path_of(block.attempt)), open(path, "ab") as file:
            file.write(block.lines)

    def add_files(self, read: ReadFiles, tallies: dict[str, Tally], paths: list[str]) -> None:
        """Adds the bad files of one read to its stage's rejects."""
        found = {f.name: self.bad_files[f.name] for f in read.files if f.name in self.bad_files}
        if not (bad := {**read.bad_files, **found}):
            return
        add_tallies(tallies, {read.step: Tally(len(bad), len(bad))})
        self._rejected_files.update(bad)
        paths.insert(0, path := f"{self._folder}/rejected-files-{os.urandom(8).hex()}")
        with storage_errors(path), open(path, "w") as file:
            for name, problem in bad.items():
                fields = {"error": f"InputError: {problem}", "traceback": "", "path": name}
                file.write(reject_line({"step": read.step, **fields}, None))

    def judge_first(self, tallies: Mapping[str, Tally], paths: Sequence[str]) -> None:
        """The tallies are of the steps' first records or groups."""
        hopeless = [step for step, tally in tallies.items() if tally.leading >= FIRST_JUDGED]
        self.judge(dict.fromkeys(hopeless, Tally(FIRST_JUDGED, FIRST_JUDGED)), paths, "first ")

    def judge(self, tallies: Mapping[str, Tally], paths: Sequence[str], which: str = "") -> None:
        for step, (seen, rejected, *_) in tallies.items():
            if rejected <= (self._most if isinstance(self._most, int) else self._most * seen):
                continue
            with closing(self._entries(paths)) as entries:
                first = next(json.loads(entry) for name, entry in entries if name == step)
            place = ", ".join(f"{name} {first[name]!r:.200}" for name in _PLACES if name in first)
            error = (InputError if _is_read(step) else UserCodeError)(
                f"{step} rejected {rejected:,} of its {which}{seen:,} records or groups, which is "
                f"over max_rejects={self._most}; fix the cause, or raise max_rejects. "
                f"The first, at {place or 'an unknown place'}, failed with\n\n"
                f"{first['traceback'] or first['error']}"
            )
            error.key, error.path, error.line = map(first.get, ("key", "path", "line"))
            raise error

    def write(self, paths: Iterable[str], folder: str) -> tuple[list[str], int]:
        """Returns a file of JSON Lines for each step, and the number of their lines."""
        parts: dict[str, IO[str]] = {}
        count, read = 0, set[int]()
        with storage_errors(folder), ExitStack() as files:
            for step, entry in files.enter_context(closing(self._entries(paths))):
                if _is_read(step):  # several steps may each have read the file
                    if (digest := hash(entry)) in read:
                        continue
                    read.add(digest)
                if step not in parts:
                    path = os.path.join(folder, f"rejected-{len(parts)}")
                    parts[step] = files.enter_context(open(path, "w", encoding="utf-8"))
                print(entry, file=parts[step])
                count += 1
            if not parts:
                parts[""] = files.enter_context(open(os.path.join(folder, "rejected-none"), "w"))
        return [parts[step].name for step in sorted(parts)], count

    def summary(self, count: int, folder: str) -> str:
        """A file counts as one reject, however much of the input it held, so it is named."""
        text = f"the job left out {counted(count, 'reject')}"
        if files := self._rejected_files:
            which = "" if len(files) == 1 else "such as "
            text += f", including {counted(len(files), 'whole file')} ({which}{min(files)!r})"
        return f"{text}; see {folder!r}"

    def _entries(self, paths: Iterable[str]) -> Generator[tuple[str, str], None, None]:
        """Each step's come in the order of its input, so one pass over a file numbers its lines."""
        counters: dict[str, tuple[str, LineCounter]] = {}
        try:
            for step, fields, line in _lines_in(paths):
                if line is not None:
                    path, form, offset, later = line
                    if counters.get(step, [None])[0] != path:
                        counter = LineCounter(self._inputs[path], TextFormat(*form))
                        if step in counters:
                            counters[step][1].close()
                        counters[step] = path, counter
                    fields += f',"line":{counters[step][1].number_at(offset) + later}'
                yield step, f"{{{fields}}}"
        finally:
            for _, counter in counters.values():
                counter.close()


def _is_read(step: str) -> bool:
    return step.startswith(("read_", "from_arrow"))


def _lines_in(paths: Iterable[str]) -> Iterator[Any]:
    for path in paths:
        with storage_errors(path), open(path, "rb") as file:
            yield from map(json.loads, file)
