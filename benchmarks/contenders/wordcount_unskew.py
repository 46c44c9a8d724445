import sys
from collections.abc import Iterator

import unskew


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def total(word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
    yield word, sum(counts)


source, output = sys.argv[1:]
unskew.read_text(source).flat_map(words).reduce_groups(total, combine=total).write_text(output)
