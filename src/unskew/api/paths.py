"""The paths that readers and writers are given."""

import os
from collections.abc import Iterable

from unskew.errors import ConfigError

Path = str | os.PathLike[str]


def patterns_of(paths: Path | Iterable[Path]) -> tuple[str, ...]:
    several = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    try:
        patterns = tuple(map(os.fsdecode, several))
    except TypeError:
        patterns = ()
    if not patterns:
        raise ConfigError(f"paths is {paths!r:.80}; give a path or a glob, or a list of them")
    return patterns
