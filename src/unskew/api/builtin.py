"""The built-in jobs, whose mappers are kernels. From the shuffle on, they are like any other."""

from collections.abc import Sequence

from unskew.api.dataset import Dataset
from unskew.api.readers import text_dataset, text_format
from unskew.operators.text_blocks import SortLines, WordCount


def word_counts(paths: Sequence[str], encoding: str, errors: str) -> Dataset:
    return Dataset(WordCount(), text_dataset(paths, text_format(encoding, errors), "blocks"))


def sorted_lines(
    paths: Sequence[str],
    encoding: str | None,
    errors: str,
    field: int,
    separator: int,
    numeric: bool,
    reverse: bool,
) -> Dataset:
    # To sort(1), a carriage return is a byte like any other.
    form = text_format(encoding, errors)._replace(universal_newlines=False)
    lines = text_dataset(paths, form, "blocks")
    return Dataset(SortLines(reverse, field=field, separator=separator, numeric=numeric), lines)
