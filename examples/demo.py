"""A skewed job on real text: the lines of Python's own standard library, by their first word.

A few words, such as `if` and `def`, start a third of all lines, so hashing overloads some reducers.
"""

import re
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

import unskew

FIRST_WORD = re.compile(r"\s*(\w+|\S)")
WORKERS = 8


def by_first_word(line: str) -> Iterator[tuple[str, str]]:
    if match := FIRST_WORD.match(line):
        yield match[1], line


def vocabulary(word: str, lines: Iterator[str]) -> Iterator[tuple[str, int]]:
    yield word, len({name for line in lines for name in re.findall(r"\w+", line)})


lines = unskew.read_text(Path(sysconfig.get_path("stdlib"), "*.py"), errors="replace")
job = lines.flat_map(by_first_word).reduce_groups(vocabulary)

with unskew.Engine(workers=WORKERS), tempfile.TemporaryDirectory() as folder:
    for partitioner in "hash", "bdcp", "auto":
        run = job.write_text(Path(folder, partitioner), partitioner=partitioner, name=partitioner)
        loads = [worker["records"] for worker in run.report.to_dict()["steps"][0]["workers"]]
        print(run.report)
        print(f"  busiest worker: {max(loads) * WORKERS / sum(loads):.2f} times the mean\n")
