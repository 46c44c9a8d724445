"""This yields no pairs and counts in C, so it does less than the other Python word counts."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

import forked_shuffle


def words(line: str) -> list[str]:
    return line.split()


def tabulate(lines: Iterator[str]) -> dict[str, int]:
    return Counter(chain.from_iterable(map(words, lines)))


def absorb(counts: dict[str, int], others: Iterable[tuple[str, int]]) -> None:
    get = counts.get
    for word, count in others:
        counts[word] = get(word, 0) + count


def render(counts: dict[str, int]) -> list[str]:
    return [f"{word}\t{count}\n" for word, count in counts.items()]


source, output = sys.argv[1:]
forked_shuffle.run(source, output, tabulate, absorb, render)
