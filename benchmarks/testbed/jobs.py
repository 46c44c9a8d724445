"""The test bed's jobs, each with the plain sequential program that gives its answer."""

import statistics
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from unskew import Dataset

Lines = Iterable[str]
Reducer = Callable[[str, Iterator[int]], Iterable[Any]]

# Under these, Sort is Hadoop's: each part is sorted, and the whole is not.
HADOOP_SORTS = ("hash", "bdcp")


@dataclass(frozen=True)
class Job:
    name: str
    # From the input's lines and the partitioner's name.
    build: Callable[[Dataset, str], Dataset]
    answer: Callable[[Lines], Lines]
    # If the job's keys must stay whole: its reducer, to time them with.
    whole_key_reducer: Reducer | None = None


def words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def total(word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
    yield word, sum(counts)


def counted(lines: Lines) -> Lines:
    counts = Counter(chain.from_iterable(map(str.split, lines)))
    return (f"{word}\t{count}" for word, count in counts.items())


def first_field(line: str) -> str:
    return line.partition("\t")[0]


def keyed(line: str) -> tuple[str, str]:
    return line.partition("\t")[0], line


def identity(key: str, lines: Iterator[str]) -> Iterator[str]:
    return lines


def sort(lines: Dataset, partitioner: str) -> Dataset:
    if partitioner in HADOOP_SORTS:
        return lines.map(keyed).reduce_groups(identity)
    return lines.sort(first_field)


def line_lengths(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, len(line)


def median(word: str, lengths: Iterable[int]) -> Iterator[tuple[str, float]]:
    yield word, statistics.median(lengths)


def digest(word: str, lengths: Iterable[int]) -> Iterator[tuple[str, int]]:
    """One key in twenty takes 171 times the steps of another, which is 90% of them all."""
    state = sum(lengths)
    for _ in range(171 * 150 if zlib.crc32(word.encode()) % 20 == 0 else 150):
        state = (state * 31 + 7) % 1_000_003
    yield word, state


def checksum(word: str, lengths: Iterable[int]) -> Iterator[tuple[str, int]]:
    """A few Python operations for each value, where `sum` has none."""
    yield word, sum(zlib.crc32(f"{word}:{length}".encode()) for length in lengths)


def _of_lengths(name: str, reduce: Reducer, merge: Reducer | None = None) -> Job:
    def answer(lines: Lines) -> Lines:
        groups = defaultdict(list)
        for word, length in chain.from_iterable(map(line_lengths, lines)):
            groups[word].append(length)
        return (f"{key}\t{value}" for group in groups.items() for key, value in reduce(*group))

    def build(lines: Dataset, _: str) -> Dataset:
        return lines.flat_map(line_lengths).reduce_groups(reduce, merge=merge)

    return Job(name, build, answer, None if merge else reduce)


def key_times(lines: Dataset, reduce: Reducer) -> Dataset:
    """The processor time that each key takes."""

    def timed(word: str, lengths: Iterator[int]) -> Iterator[float]:
        started_s = time.thread_time()
        list(reduce(word, lengths))
        yield time.thread_time() - started_s

    return lines.flat_map(line_lengths).reduce_groups(timed)


COMBINED_COUNT = Job(
    "Word Count, combiner",
    lambda lines, _: lines.flat_map(words).reduce_groups(total, combine=total),
    counted,
)
COUNT = Job(
    "Word Count, no combiner",
    lambda lines, _: lines.flat_map(words).reduce_groups(total, merge=total),
    counted,
)
SORT = Job("Sort", sort, lambda lines: sorted(lines, key=first_field))
CHECKSUM = _of_lengths("Checksum", checksum, merge=total)
MEDIAN = _of_lengths("Median", median)
COSTLY = _of_lengths("Costly keys", digest)
