"""Sizes as people write them."""

import re

from unskew.errors import ConfigError

_SIZE = r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?"


def parse_size(size: int | str, name: str) -> int:
    """The bytes in `4096`, `"64KB"` or `"1.5 GiB"`. Every unit is a power of 1,024."""
    count = 0
    if isinstance(size, str):
        if match := re.fullmatch(_SIZE, size.strip().lower()):
            count = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
    elif hasattr(size, "__index__") and not isinstance(size, bool):
        count = int(size)
    if count < 1:
        raise ConfigError(f"{name} is {size!r}; use a positive number of bytes, or text like '2GB'")
    return count
