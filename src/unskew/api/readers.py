"""Where data sets start."""

import codecs
import os
from collections.abc import Iterable
from typing import Any

from unskew.api.dataset import Dataset, Path
from unskew.api.engine import expect_job
from unskew.errors import ConfigError
from unskew.formats.text.lines import TextFormat
from unskew.formats.text.reader import Shape
from unskew.operators.reads import ReadItems, ReadText

_MOST_ITEMS = 10**9


def read_text(
    paths: Path | Iterable[Path],
    *,
    encoding: str | None = "utf-8",
    errors: str = "strict",
    include_path: bool = False,
) -> Dataset:
    """The lines of files, folders and globs, plain or compressed, without their endings.

    Lines are bytes with `encoding=None`, and `(path, line)` pairs with `include_path`.
    """
    shape: Shape = "named lines" if include_path else "lines"
    return text_dataset(paths, text_format(encoding, errors), shape)


def from_items(items: Iterable[Any]) -> Dataset:
    if not hasattr(items, "__iter__") and not hasattr(items, "__getitem__"):
        raise ConfigError(f"from_items needs an iterable, not a {type(items).__name__}")
    if isinstance(items, range) and items[_MOST_ITEMS:]:
        raise ConfigError(
            f"{items} is past the limit of {_MOST_ITEMS:,} items, which are all sent before a job "
            "starts; give the start of each block, and let flat_map yield the numbers"
        )
    expect_job()
    return Dataset(ReadItems(items if isinstance(items, range) else tuple(items)))


def text_format(encoding: str | None, errors: str) -> TextFormat:
    try:
        codecs.lookup_error(errors)
        if encoding is not None:
            "".encode(encoding)
            encoding = codecs.lookup(encoding).name.replace("utf-8-sig", "utf-8")
    except (LookupError, TypeError) as error:
        raise ConfigError(f"encoding={encoding!r}, errors={errors!r}: {error}") from None
    return TextFormat(encoding, errors)


def text_dataset(paths: Path | Iterable[Path], form: TextFormat, shape: Shape) -> Dataset:
    expect_job()
    return Dataset(ReadText(patterns_of(paths), form, shape))


def patterns_of(paths: Path | Iterable[Path]) -> tuple[str, ...]:
    several = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    try:
        patterns = tuple(map(os.fsdecode, several))
    except TypeError:
        patterns = ()
    if not patterns:
        raise ConfigError(f"paths is {paths!r:.80}; give a path or a glob, or a list of them")
    return patterns
