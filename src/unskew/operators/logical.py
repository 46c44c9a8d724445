"""The logical plan. A data set is a tuple of branches, whose records follow one another."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from unskew.formats.lines import TextFormat
from unskew.formats.text import Shape
from unskew.operators.rows import RowOperation
from unskew.operators.shuffles import Shuffle


class Text(NamedTuple):
    patterns: tuple[str, ...]
    form: TextFormat
    shape: Shape


class Items(NamedTuple):
    items: Sequence[Any]


class Shuffled(NamedTuple):
    branches: "tuple[Branch, ...]"
    operation: Shuffle


class Limited(NamedTuple):
    branches: "tuple[Branch, ...]"
    most: int


Origin = Text | Items | Shuffled | Limited


class Branch(NamedTuple):
    origin: Origin
    rows: tuple[RowOperation, ...] = ()


def all_branches(branches: Sequence[Branch]) -> Iterator[Branch]:
    """These branches and all that feed them. What feeds several is visited once."""
    waiting, seen = list(branches), set()
    while waiting:
        branch = waiting.pop()
        yield branch
        if isinstance(branch.origin, Shuffled | Limited) and id(branch.origin) not in seen:
            seen.add(id(branch.origin))
            waiting += branch.origin.branches
