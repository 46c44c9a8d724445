"""Fingerprints of outputs, equal when two outputs agree.

They use hash(), so they can be compared only within one process.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterator
from itertools import groupby
from pathlib import Path

Fingerprint = Callable[[Path], Hashable]


def lines(output: Path) -> Iterator[bytes]:
    for part in _parts(output):
        with part.open("rb") as file:
            yield from file


def same_lines(output: Path) -> Hashable:
    """The same lines, each as often, in any order."""
    return sum(map(hash, lines(output)))


def same_lines_and_key_order(output: Path) -> Hashable:
    """What a sort must keep if it is not stable."""
    runs = groupby(lines(output), key=lambda line: line.partition(b"\t")[0])
    return hash(tuple((key, sum(map(hash, run))) for key, run in runs))


def same_bytes(output: Path) -> Hashable:
    digest = hashlib.sha256()
    for part in _parts(output):
        with part.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.digest()


def _parts(output: Path) -> list[Path]:
    """An output is one file, or a folder of `part-*` files in name order."""
    return [output] if output.is_file() else sorted(output.glob("part-*"))
