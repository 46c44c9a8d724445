"""Usage: INPUT OUTPUT MEMORY

With no `combine` and no `merge`, each group has to stream through one call, whole and in order.
"""

import sys
import zlib
from collections.abc import Iterator

import unskew


def keyed(line: bytes) -> tuple[bytes, bytes]:
    return line[: line.index(b"\t")], line


def summarize(key: bytes, lines: Iterator[bytes]) -> Iterator[str]:
    count = checksum = 0
    for line in lines:
        count += 1
        checksum = zlib.crc32(line, checksum)
    yield f"{key.decode()}\t{count}\t{checksum}"


source, output, memory = sys.argv[1:]
with unskew.Engine(memory=memory):
    unskew.read_text(source, encoding=None).map(keyed).reduce_groups(summarize).write_text(output)
