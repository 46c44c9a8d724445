"""Counts words. Usage: python word_count.py OUTPUT PATH..."""

import sys
from collections.abc import Iterator

import unskew


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def total(word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
    yield word, sum(counts)


output, *paths = sys.argv[1:]
counts = unskew.read_text(paths).flat_map(words).reduce_groups(total, combine=total)
print(counts.write_text(output).report)
