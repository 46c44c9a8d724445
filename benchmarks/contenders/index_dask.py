"""`foldby` into lists, as Dask's documentation advises against the shuffle of `groupby`."""

import operator
import sys
from collections.abc import Iterator
from statistics import median

import local_dask


def postings(line: str) -> Iterator[tuple[str, int]]:
    length = len(line) - 1  # Without the line's ending.
    for word in line.split():
        yield word, length


def append(lengths: list[int], pair: tuple[str, int]) -> list[int]:
    lengths.append(pair[1])
    return lengths


if __name__ == "__main__":
    source, output = sys.argv[1:]
    pairs = local_dask.lines(source).map(postings).flatten()
    groups = pairs.foldby(operator.itemgetter(0), append, list, operator.iadd, list)
    groups.map(lambda group: f"{group[0]}\t{median(group[1])}").to_textfiles(
        f"{output}/part-*", last_endline=True
    )
