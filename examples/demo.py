"""A skewed job on real text: where each name occurs in Python's own standard library.

`self` alone is several percent of all names, so hashing leaves one reducer with too much.
"""

import re
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

import unskew

NAME = re.compile(r"[A-Za-z_]\w*")
WORKERS = 8


def names(record: tuple[str, str]) -> Iterator[tuple[str, str]]:
    path, line = record
    module = path.rpartition("/")[2]
    for name in NAME.findall(line):
        yield name, module


def spread(name: str, modules: Iterator[str]) -> Iterator[tuple[str, str]]:
    found = list(modules)
    yield name, f"{len(found)} times in {len(set(found))} modules"


library = sysconfig.get_path("stdlib")
lines = unskew.read_text(f"{library}/*.py", errors="replace", include_path=True)
index = lines.flat_map(names).reduce_groups(spread)

with unskew.Engine(workers=WORKERS), tempfile.TemporaryDirectory() as folder:
    for partitioner in "hash", "bdcp", "auto":
        run = index.write_text(Path(folder, partitioner), partitioner=partitioner, name=partitioner)
        loads = [worker["records"] for worker in run.report.to_dict()["steps"][0]["workers"]]
        print(run.report)
        print(f"  busiest worker: {max(loads) * WORKERS / sum(loads):.2f} times the mean\n")
