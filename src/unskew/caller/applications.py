"""Installed packages that depend on unskew, which are the user's own code and not libraries.

A project must give the same answer after `pip install .` as it did from its source folder.

This runs inside import finders, so it must import nothing, which rules out `importlib.metadata`.
"""

import contextlib
import os
import re
from functools import cache

_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/([^/]*)", re.DOTALL)
# A library that needs unskew only for one of its extras is still a library.
_REQUIREMENT = re.compile(rb"\nRequires-Dist: *(?i:unskew)(?![\w.-])(?!.*\bextra *==)")
# A namespace package is left out, since libraries may share it.
_TOP_LEVEL = re.compile(r"^(\w+\.py(?=,)|\w+(?=/__init__\.py,))", re.MULTILINE)


def is_installed(path: str) -> bool:
    return _INSTALLED.match(path) is not None


def is_in_application(path: str) -> bool:
    if match := _INSTALLED.match(path):
        with contextlib.suppress(OSError):
            return match[2] in _applications_in(match[1], os.stat(match[1]).st_mtime_ns)
    return False


@cache
def _applications_in(folder: str, _modified_ns: int) -> frozenset[str]:
    """The names of their top-level files and folders. An installation changes the folder's time."""
    names: list[str] = []
    for entry in os.listdir(folder):
        if entry.endswith(".dist-info") and _REQUIREMENT.search(_headers(f"{folder}/{entry}")):
            names += _TOP_LEVEL.findall(os.fsdecode(_content(f"{folder}/{entry}/RECORD")))
    return frozenset(names)


def _headers(distribution: str) -> bytes:
    return _content(f"{distribution}/METADATA").partition(b"\n\n")[0]


def _content(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read()
    return b""
