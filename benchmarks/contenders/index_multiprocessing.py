import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from statistics import median

import forked_shuffle


def postings(line: str) -> Iterator[tuple[str, int]]:
    length = len(line)
    for word in line.split():
        yield word, length


def tabulate(lines: Iterator[str]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for word, length in chain.from_iterable(map(postings, lines)):
        groups[word].append(length)
    return groups


def absorb(groups: dict[str, list[int]], others: Iterable[tuple[str, list[int]]]) -> None:
    for word, lengths in others:
        groups[word].extend(lengths)


def render(groups: dict[str, list[int]]) -> list[str]:
    return [f"{word}\t{median(lengths)}\n" for word, lengths in groups.items()]


source, output = sys.argv[1:]
forked_shuffle.run(source, output, tabulate, absorb, render)
