"""The fenced blocks and the links of the documentation, and the files that its snippets name."""

import gzip
import json
import re
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pyarrow import parquet

from tests.support.paths import ROOT

_FENCE = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str


class Page(NamedTuple):
    path: Path

    def __str__(self):
        return self.path.name

    def blocks(self):
        return [
            Block(language, re.sub(rf"(?m)^{indent}", "", text))
            for indent, language, text in _FENCE.findall(self.path.read_text())
        ]

    def code(self):
        return "".join(text for language, text in self.blocks() if language in ("python", "sh"))

    def prose(self):
        return _FENCE.sub("", self.path.read_text())

    def links(self):
        """The relative ones, as a path and an anchor."""
        text = re.sub(r"`[^`\n]*`", "", self.prose())
        targets = re.findall(r"\]\(([^)\s]+)\)", text)
        parts = [target.partition("#") for target in targets if "://" not in target]
        return [(self.path.parent / (name or self.path), anchor) for name, _, anchor in parts]

    def anchors(self):
        """As GitHub makes them."""
        headings = re.findall(r"(?m)^#+ (.*)", self.prose())
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


PAGES = [Page(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]


def commands_of(text):
    """Each on one line, without its comment."""
    lines = re.sub(r"\s*\\\n\s*", " ", text).splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s)#.*", "", line).strip())]


_TEXT = b"the cat and the dog\nand the bird\n"
_MRJOB = b"""\
from mrjob.job import MRJob

class WordCount(MRJob):
    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--my-option", type=int)

    def mapper(self, _, line):
        return ((word, 1) for word in line.split())

    def reducer(self, word, counts):
        yield word, sum(counts)

if __name__ == "__main__":
    WordCount.run()
"""


def _clicks():
    columns = {"user": [1, 1, 2, 1], "ts": [0, 4000, 7, 60], "year": [2023, 2024, 2024, 2024]}
    parquet.write_table(pa.table(columns), stream := pa.BufferOutputStream())
    return stream.getvalue().to_pybytes()


INPUTS = {
    "book.txt": _TEXT,
    "books/one.txt": _TEXT,
    "clicks/one.parquet": _clicks(),
    "events/one.jsonl": json.dumps({"payload": {"a": 1}, "day": "2024-01-31"}).encode(),
    "flights/one.csv.gz": gzip.compress(b"flight,origin,dep_delay\n007,EWR,NA\n12,JFK,3\n"),
    "log.txt.gz": gzip.compress(b"a\t1\na\t2\nb\t3\n"),
    "logs/2024-01-31": _TEXT,
    "mapper.py": b"#!/usr/bin/env python\nprint(*open(0).read().split(), sep='\\n')\n",
    "reducer.py": b"#!/usr/bin/env python\nprint(len(set(open(0))))\n",
    "trace.tsv": b"".join(b"job\t%d\t9\t900\t90\t9\n" % (10_800 + 9 * n) for n in range(20)),
    "umsatz.csv": "Tag;Ort;Betrag\n31.01.2024;Köln;1,5\n".encode("cp1252"),
    "word_count.py": _MRJOB,
    "your_job.py": _MRJOB,
}


def write_inputs(folder):
    for name, content in INPUTS.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        if content.startswith(b"#!"):
            path.chmod(0o755)
