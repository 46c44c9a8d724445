"""Scratch files on many nodes. A file is named everywhere by the path that its own node gave it.

<a node's root>/job-1/0/7-1              on that node
<another's root>/job-1/0/7-1@<root's id>  its mirror, which holds the ranges that were fetched
"""

import os
import re
from typing import NamedTuple

ROOT_PREFIX = "unskew-"
_PATH = re.compile(rf"(.*/{ROOT_PREFIX}([0-9a-f]{{16,}}))/(.*)", re.DOTALL)

# That of a worker's node, if there are other nodes.
node_root: str | None = None


class Extent(NamedTuple):
    path: str
    start: int = 0
    stop: int | None = None  # None is the whole file

    @property
    def size(self) -> int:
        return 0 if self.stop is None else self.stop - self.start


def is_scratch(path: str) -> bool:
    """Or else it is beside the output, where every node sees it."""
    return _PATH.fullmatch(path) is not None


def root_of(path: str) -> str:
    match = _PATH.fullmatch(path)
    assert match, path
    return match[1]


def folder_under(root: str, folder: str) -> str:
    """Every node has its own copy of the driver's folders."""
    match = _PATH.fullmatch(folder)
    return f"{root}/{match[3]}" if match else folder


def file_under(root: str, path: str) -> str:
    """The file itself, or its mirror."""
    match = _PATH.fullmatch(path)
    return path if not match or match[1] == root else f"{root}/{match[3]}@{match[2]}"


def readable(path: str) -> str:
    return path if node_root is None else file_under(node_root, path)


def writable(folder: str) -> str:
    if node_root is None or (own := folder_under(node_root, folder)) is folder:
        return folder
    os.makedirs(own, exist_ok=True)
    return own
