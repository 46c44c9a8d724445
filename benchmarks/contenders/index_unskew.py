"""Usage: INPUT OUTPUT [MEMORY]"""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from statistics import median

import unskew


def postings(line: str) -> Iterator[tuple[str, int]]:
    length = len(line)
    for word in line.split():
        yield word, length


def middle(word: str, lengths: Iterator[int]) -> Iterator[tuple[str, float]]:
    yield word, median(lengths)


source, output, *memory = sys.argv[1:]
with unskew.Engine(memory=memory[0]) if memory else nullcontext():
    unskew.read_text(source).flat_map(postings).reduce_groups(middle).write_text(output)
